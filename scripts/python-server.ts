// Tries the built program on a legacy server of another make: one on the Python SDK 1.x.
// It needs micromamba, with which it installs conda-forge's Python and SDK under .cache/.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import type { Wire } from "../test/servers/conformance/fixture.ts";
import { startBridge } from "../test/support/bridge.ts";
import { callWhileParked, interviewAtOnce, parrot } from "../test/support/interviews.ts";
import { ALL_CAPABILITIES, connectOfficialClient, modernClient } from "../test/support/modern-client.ts";
import { textOf } from "../test/support/scenes.ts";

const SDK = "mcp=1.28";
const pathOf = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));
const prefix = pathOf("../.cache/python-sdk");
const python = `${prefix}/bin/python`;
if (!existsSync(python)) {
  execFileSync(
    "micromamba",
    ["create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", SDK],
    { stdio: "inherit" },
  );
}

const server = { command: python, args: [pathOf("python-server.py")], roots: "client" };
const bridge = await startBridge({ config: { mcpServers: { main: server, cold: server } } });
const url = `${bridge.url}/main`;
const official: Wire = await connectOfficialClient(url, {
  capabilities: ALL_CAPABILITIES,
  prepare(client: Wire) {
    client.setRequestHandler("elicitation/create", (question: Wire) =>
      question.params.url ? { action: "accept" } : parrot(question),
    );
    client.setRequestHandler("sampling/createMessage", parrot);
    client.setRequestHandler("roots/list", () => ({ roots: [{ uri: "file:///mine" }] }));
  },
});
after(async () => {
  await official.close();
  await bridge.stop();
});

const raw = modernClient(url, { capabilities: ALL_CAPABILITIES });
const call = async (name: string, args = {}) =>
  (await official.callTool({ name, arguments: args })).content[0].text;

test("the official client uses its tools, prompts and resources", async () => {
  assert.equal(official.getServerVersion().name, "python-interview");
  assert.ok((await official.listTools()).tools.some(({ name }: Wire) => name === "interview"));
  const { messages } = await official.getPrompt({ name: "greet", arguments: { name: "Zoë" } });
  assert.equal(messages[0].content.text, "Greet Zoë");
  assert.equal((await official.readResource({ uri: "note://7" })).contents[0].text, "Note 7");
});

test("the official client answers a form, a sampling, the roots and both kinds of URL question", async () => {
  assert.equal(await call("interview", { who: "Zoë" }), "Zoë: first Zoë, second Zoë");
  assert.equal(await call("roots"), "file:///mine");
  assert.equal(await call("visit", { url: "https://example.test/look" }), "accept");
  assert.equal(await call("pay", { url: "https://example.test/login" }), "paid");
});

test("progress and log messages reach their call", async () => {
  const meta = { progressToken: "p", "io.modelcontextprotocol/logLevel": "info" };
  const { notifications } = await raw.callTool("work", {}, { meta });
  assert.deepEqual(
    notifications.map(({ params }) => params.progressToken ?? params.data),
    ["p", "halfway"],
  );
});

test("the process outlives a cancelled call", async () => {
  const pid = await call("pid");
  const hanging = await raw.open("tools/call", { name: "hang" }, { meta: { progressToken: 1 } });
  await hanging.next("notifications/progress");
  hanging.close();
  assert.equal(await call("interview", { who: "Bo" }), "Bo: first Bo, second Bo");
  assert.equal(textOf(await raw.callTool("pid")), pid);
});

test("200 calls on a cold session each get their own two questions and their own result", () =>
  interviewAtOnce(`${bridge.url}/cold`, 200));

test("with 50 calls parked, the same process answers a plain call", () => callWhileParked(url, 50));
