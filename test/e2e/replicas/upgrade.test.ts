// A rollout from release 0.1.0, while both releases run on one Redis.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { startBridge } from "../../support/bridge.ts";
import { firstRelease } from "../../support/first-release.ts";
import { bearer, type Fleet, settled, startFleet } from "../../support/fleet.ts";
import { answersFor, createLedger, park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { eventually } from "../../support/polling.ts";
import { retryOf } from "../../support/questions.ts";

const [OLD, NEW] = [0, 1];
const tokens = { first: "first-0123456789abcdef", second: "second-0123456789abcdef" };

describe("release 0.1.0 beside this one", { timeout: 240_000 }, () => {
  const ledger = createLedger();
  const mcpServers = {
    legacy: ledger.server("legacy", { asks: ["ask", "look"], taskAfterMs: 1 }),
    modern: ledger.server("modern"),
  };
  const config = { mcpServers, auth: { tokens } };
  let fleet: Fleet;

  before(async () => {
    const main = await firstRelease();
    fleet = await startFleet(1, { config });
    fleet.bridges.unshift(await startBridge({ main, config: { ...config, redis: fleet.redis.url } }));
    await settled(fleet.redis, 2);
  });
  after(() => fleet.stop().then(ledger.remove));

  for (const [name, home, away, token] of [
    ["0.1.0", OLD, NEW, tokens.first],
    ["this release", NEW, OLD, tokens.second],
  ] as const) {
    for (const server of ["legacy", "modern"]) {
      test(`a ${server} server's questions on ${name} are answered through the other release`, async () => {
        const clients = fleet.clients(server, bearer(token));
        const key = `${name} ${server}`;
        const first = await park(clients[home], key, { questions: 2 });
        const second = retryOf(first, await clients[away].request("tools/call", first));
        const { answers, replica } = reportOf(await clients[away].request("tools/call", second));
        assert.deepEqual([answers, replica], [answersFor(key, 2), fleet.bridges[home].pid]);
        assert.equal(ledger.entries("effect", key).length, 1);
      });
    }

    test(`a task and a legacy client's session on ${name} are reached through the other release`, async () => {
      const clients = fleet.clients("legacy", { ...bearer(token), capabilities: WITH_TASKS });
      const { taskId } = (await clients[home].callTool("write", { key: name, ms: 50 })).result;
      await eventually(async () =>
        assert.equal(reportOf((await clients[away].request("tasks/get", { taskId })).result).key, name),
      );
      const urls = fleet.urls("legacy");
      const session = await legacySession("streamable", urls[home], bearer(token));
      const reply = await session.callTool("ask", { key: name, questions: 1 }, { url: urls[away] });
      assert.deepEqual(reportOf(reply).answers, answersFor(name, 1));
    });
  }

  test("calls that are parked on 0.1.0 are answered while it drains, and start over where that is safe", async () => {
    const [old, current] = fleet.clients("legacy", bearer(tokens.first));
    const write = await park(old, "drained");
    const read = await park(old, "repeated", { name: "look" });
    const bridge = fleet.bridges[OLD];
    bridge.kill();
    await bridge.waitForLog(({ msg }) => msg === "draining");
    assert.equal(reportOf(await current.request("tools/call", write)).replica, bridge.pid);
    bridge.kill("SIGKILL");
    await bridge.exited;
    const again = retryOf(read, await current.request("tools/call", read));
    assert.equal(reportOf(await current.request("tools/call", again)).replica, fleet.bridges[NEW].pid);
  });
});
