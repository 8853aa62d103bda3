import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { command, join, recovered } from "../../cluster/rig.ts";
import { startBridge } from "../../support/bridge.ts";
import { clientOf, stopNow } from "../../support/fleet.ts";
import { createLedger, park, reportOf } from "../../support/ledger.ts";
import { eventually, until } from "../../support/polling.ts";
import { startRedis, startSentinels } from "../../support/redis.ts";

async function twoBridges(t, options) {
  const redis = await startSentinels(options);
  const ledger = createLedger();
  const config = { redis: redis.url, mcpServers: { legacy: ledger.server("legacy", { asks: ["ask"] }) } };
  const env = options?.tls && { NODE_EXTRA_CA_CERTS: redis.primary.certificate };
  const bridges = [];
  t.after(() => Promise.all(bridges.map(stopNow)).then(redis.stop).then(ledger.remove));
  bridges.push(...(await Promise.all([1, 2].map(() => startBridge({ config, env })))));
  const [owner, other] = bridges.map((bridge) => clientOf(bridge, "legacy"));
  await eventually(async () => reportOf(await owner.callTool("write", { key: "claim" })));
  await eventually(async () => reportOf(await other.callTool("write", { key: "relayed" })));
  return { redis, ledger, bridges, owner, other };
}

/** Does `fail` while both bridges take calls and one is parked, and checks what that has cost. */
async function failOver({ redis, ledger, bridges, owner, other }, fail) {
  const retry = await park(owner, "parked");
  const outcomes = new Map();
  let calling = true;
  const callers = Object.entries({ owner, other }).map(async ([name, client]) => {
    for (let n = 0; calling; await sleep(20)) {
      const key = `${name} ${n++}`;
      outcomes.set(key, await client.callTool("write", { key }));
    }
  });
  try {
    await fail();
    const moved = ({ logs }) => logs.some(({ primary }) => primary === `127.0.0.1:${redis.replica.port}`);
    await until(() => bridges.every(moved));
    await eventually(async () => reportOf(await other.callTool("write", { key: "after" })));
  } finally {
    calling = false;
    await Promise.all(callers);
  }

  const report = reportOf(await other.request("tools/call", retry));
  assert.deepEqual([report.answers, report.replica], [["parked 1!"], bridges[0].pid]);
  for (const [key, { result, error }] of outcomes) {
    const runs = ledger.entries("began", key).length;
    if (result) assert.deepEqual([runs, result.structuredContent.replica], [1, bridges[0].pid], key);
    else if (key.startsWith("owner")) assert.fail(`The owner's own call failed: ${error.message}`);
    else assert.ok(runs <= (error.data.retryable ? 0 : 1), `${key} ran ${runs} times: ${error.message}`);
  }
}

describe("with Redis Sentinel", { concurrency: 3, timeout: 240_000 }, () => {
  test("a parked call and a session outlive a killed primary and a Sentinel, over TLS, and no call runs twice", async (t) => {
    const scene = await twoBridges(t, { tls: true });
    const { primary, sentinels } = scene.redis;
    // Only a Sentinel that has met the others can be elected.
    const meetings = () => sentinels.map((sentinel) => command(sentinel, "SENTINEL", "SENTINELS", "main"));
    await eventually(async () => assert.deepEqual((await Promise.all(meetings())).flat().length, 6));
    await failOver(scene, () => Promise.all([primary.kill(), sentinels[0].kill()]));
  });

  test("the bridges leave a primary that stays up after a failover, and then need no Sentinel", async (t) => {
    const scene = await twoBridges(t);
    const { sentinels } = scene.redis;
    await failOver(scene, () => eventually(() => command(sentinels[2], "SENTINEL", "FAILOVER", "main")));
    await Promise.all(sentinels.map((sentinel) => sentinel.kill()));
    assert.equal(
      reportOf(await scene.other.callTool("write", { key: "last" })).replica,
      scene.bridges[0].pid,
    );
  });

  test("a Sentinel that has missed a failover is not followed", async (t) => {
    const [old, current] = await Promise.all([startRedis(), startRedis()]);
    const watching = ({ port }, epoch) =>
      startRedis({
        sentinel: [`sentinel monitor main 127.0.0.1 ${port} 2`, `sentinel config-epoch main ${epoch}`],
      });
    const [stale, informed] = await Promise.all([watching(old, 0), watching(current, 1)]);
    t.after(() => Promise.all([old, current, stale, informed].map((server) => server.stop())));
    const replica = await join(t, `redis+sentinel://127.0.0.1:${stale.port},127.0.0.1:${informed.port}/main`);
    await eventually(async () => assert.equal((await command(current, "KEYS", "*:alive:*")).length, 1));
    await recovered(replica);

    await informed.kill();
    // Several polls.
    await sleep(1000);
    await replica.records.put("key", "value", 60_000);
    assert.equal((await command(current, "KEYS", "*:record:*")).length, 1);
  });

  test("a wrong name, password or scheme is named, and no password is shown", async (t) => {
    const { url, sentinels, stop } = await startSentinels();
    t.after(stop);
    for (const [wrong, cause] of [
      [url.replace("/main", "/other"), /no Sentinel says where "other" is: .*No such master/],
      [url.replace("watch+pass", "watch+miss"), /no Sentinel says where "main" is: WRONGPASS/],
      [url.replace("%2Fpass", "%2Fmiss"), /unavailable: WRONGPASS/],
      [sentinels[0].url, /leads to a Sentinel\. Write it as redis\+sentinel:/],
    ]) {
      const replica = await join(t, wrong);
      await eventually(() => assert.rejects(replica.check(), cause));
      assert.doesNotMatch(replica.logged.join(), /watch|ta%2F/);
    }
  });
});
