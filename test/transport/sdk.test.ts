import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { Fields } from "../../src/protocol/json/fields.ts";
import { startNetworkServers } from "../servers/conformance/network.ts";
import { command, connect, MODERN_META, remote } from "./rig.ts";

let servers = null;
before(async () => {
  servers = await startNetworkServers();
});
after(() => servers.stop());

function targetOf(era, transport) {
  if (transport !== "stdio") return remote(servers[era][transport]);
  const file = fileURLToPath(new URL(`../servers/conformance/${era}-stdio.ts`, import.meta.url));
  return command("--import=tsx", file);
}

for (const transport of ["stdio", "http", "sse", "ws"]) {
  test(`the v1 SDK refuses the probe, shakes hands and asks a question over ${transport}`, async (t) => {
    const content = { type: "text", text: "forty-two" };
    const answer = async () => ({ result: Fields.of({ role: "assistant", model: "m", content }) });
    const { call, handshake } = await connect(t, targetOf("legacy", transport), { answer });
    assert.ok((await call("server/discover", { _meta: MODERN_META })).error);
    assert.equal((await handshake({ sampling: {} })).result.protocolVersion, "2025-11-25");
    const { result } = await call("tools/call", { name: "test_sampling", arguments: { prompt: "?" } });
    assert.match(result.content[0].text, /forty-two/);
  });
}

for (const transport of ["stdio", "http", "ws"]) {
  test(`the v2 SDK accepts modern requests and streams progress over ${transport}`, async (t) => {
    const { call } = await connect(t, targetOf("modern", transport));
    assert.deepEqual((await call("server/discover", { _meta: MODERN_META })).result.supportedVersions, [
      "2026-07-28",
    ]);
    const steps = [];
    const { result } = await call(
      "tools/call",
      { name: "test_tool_with_progress", arguments: {}, _meta: { ...MODERN_META, progressToken: "p" } },
      { notify: ({ params }) => steps.push(params.number("progress")) },
    );
    assert.equal(result.resultType, "complete");
    assert.deepEqual(steps, [0, 50, 100]);
  });
}

test("a modern-only server's refusal of initialize is passed on, with no try at HTTP+SSE", async (t) => {
  const { handshake, channel } = await connect(t, targetOf("modern", "http"));
  assert.equal((await handshake()).error.code, -32022);
  assert.equal(channel.kind, "http");
});

test("a call survives when the v1 SDK closes its stream for polling", async (t) => {
  const { call, handshake } = await connect(t, targetOf("legacy", "http"));
  await handshake();
  const { result } = await call("tools/call", { name: "test_reconnection", arguments: {} });
  assert.equal(result.content[0].type, "text");
  assert.ok(!result.isError);
});
