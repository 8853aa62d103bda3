import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { get } from "node:http";
import { test } from "node:test";
import { clientOf } from "../../support/fleet.ts";
import { reportOf } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { capped, SLOW } from "./rig.ts";

test("what first loads while descriptors are out works once they are back", SLOW, async (t) => {
  const bridge = await capped(t, {});
  reportOf(await clientOf(bridge, "modern").callTool("write", { key: "started" }));
  const allow = (files) => execFileSync("prlimit", [`--pid=${bridge.pid}`, `--nofile=${files}:`]);
  const scrape = async () => {
    const [response] = await once(get(new URL("/metrics", bridge.url), { agent: false }), "response");
    return response.resume().statusCode;
  };
  const greet = async () => {
    const session = await legacySession("websocket", `${bridge.url}/modern`);
    await session.close();
    return session.greeting;
  };

  // Enough to take the connections, and too few to read a module's files.
  allow(readdirSync(`/proc/${bridge.pid}/fd`).length + 4);
  assert.deepEqual([await scrape(), (await greet()).status], [503, 503]);
  await bridge.waitForLog(({ cause }) => /out of file descriptors.*ulimit -n/.test(cause));

  allow(1024);
  assert.equal(await scrape(), 200);
  assert.ok((await greet()).result);
});
