// A server that speaks both eras serves each client in the client's own.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { scratch } from "../../cli/rig.ts";
import { startBridge } from "../../support/bridge.ts";
import { startFleet } from "../../support/fleet.ts";
import { modernClient } from "../../support/modern-client.ts";
import { textOf } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";
import { newStateHome } from "../../support/state-directory.ts";

const SERVER = {
  command: process.execPath,
  args: [fileURLToPath(new URL("../../servers/both-eras.mjs", import.meta.url))],
};
const MODES = ["per-caller", "shared", "single"];
const config = {
  mcpServers: Object.fromEntries(MODES.map((sessions) => [sessions, { ...SERVER, sessions }])),
};
/** What a legacy client with elicitation is translated to, so that only the era tells the two clients apart. */
const SAME_AS_LEGACY = { elicitation: {}, extensions: { "io.modelcontextprotocol/tasks": {} } };

/** The official v1 client calls `drop`, and declines if it is asked. */
async function declineDrop(transport) {
  const client = new Client({ name: "careful", version: "1.0.0" }, { capabilities: { elicitation: {} } });
  client.setRequestHandler(ElicitRequestSchema, () => ({ action: "decline" }));
  await client.connect(transport);
  const result = await client.callTool({ name: "drop" }).finally(() => client.close());
  return textOf({ result });
}

test("on a direct connection a legacy client is asked", async () => {
  assert.equal(await declineDrop(new StdioClientTransport(SERVER)), "kept");
});

for (const [title, start] of Object.entries({
  "one bridge": () => startBridge({ config }).then((bridge) => ({ bridges: [bridge], stop: bridge.stop })),
  "two replicas": () => startFleet(2, { config }),
})) {
  describe(title, () => {
    let running: Awaited<ReturnType<typeof start>>;
    before(async () => {
      running = await start();
    });
    after(() => running.stop());

    for (const mode of MODES) {
      const era = mode === "single" ? "legacy" : "modern";
      test(`${mode}: a legacy client is asked, beside a modern client in the ${era} era`, async () => {
        const urls = running.bridges.map(({ url }) => `${url}/${mode}`);
        const where = async (url) =>
          textOf(await modernClient(url, { capabilities: SAME_AS_LEGACY }).callTool("where"));
        const first = await where(urls[0]);
        assert.match(first, new RegExp(`^${era}`));
        for (const url of urls) {
          assert.equal(await declineDrop(new StreamableHTTPClientTransport(new URL(url))), "kept");
          // Any replica may serve a `shared` server from a process of its own.
          if (mode === "shared") assert.match(await where(url), /^modern/);
          else assert.equal(await where(url), first);
        }
      });
    }
  });
}

describe("a server that starts slowly", { concurrency: true }, () => {
  /** Gives a function that runs a bridge for one call, and says who answered and how often the server started. */
  function runs(t) {
    const STARTS = join(scratch(t), "starts");
    const options = {
      config: { mcpServers: { slow: { ...SERVER, env: { STARTS, START_MS: "2000" } } } },
      env: { XDG_STATE_HOME: newStateHome() },
    };
    let earlier = 0;
    return async (clientOf) => {
      const bridge = await startBridge(options);
      t.after(bridge.stop);
      const [era] = textOf(await (await clientOf(bridge.url)).callTool("where")).split(" ");
      await bridge.stop();
      const starts = readFileSync(STARTS, "utf8").trim().split("\n").length - earlier;
      earlier += starts;
      return { era, starts };
    };
  }

  test("is started once for a legacy client", async (t) => {
    assert.deepEqual(await runs(t)(openSession), { era: "legacy", starts: 1 });
  });

  test("is started once for a client of either era, in the run that probes it and in later ones", async (t) => {
    const run = runs(t);
    assert.deepEqual(await run(modernClient), { era: "modern", starts: 1 });
    assert.deepEqual(await run(modernClient), { era: "modern", starts: 1 });
    assert.deepEqual(await run(openSession), { era: "legacy", starts: 1 });
  });
});
