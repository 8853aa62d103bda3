import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { describe, test } from "node:test";
import { ACL_RULES } from "../../../src/cluster/redis/needs.ts";
import { bridgeFor, configFile, ledgerFor, runBridge } from "../../cli/rig.ts";
import { command, join, recovered } from "../../cluster/rig.ts";
import { startBridge } from "../../support/bridge.ts";
import { clientOf, settled, stopNow } from "../../support/fleet.ts";
import { createLedger, park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { eventually } from "../../support/polling.ts";
import { freePort, startRedis } from "../../support/redis.ts";
import { openSession } from "../../support/session-client.ts";

async function redisFor(t, options) {
  const redis = await startRedis(options);
  t.after(() => redis.stop());
  return redis;
}

/** Gives the user "bridge" these rules and no others, and returns its URL. */
async function userWith(redis, rules) {
  await command(redis, "ACL", "SETUSER", "bridge", "reset", "resetchannels", "on", ">secret", ...rules);
  return redis.url.replace("//", "//bridge:secret@");
}

const argumentsFor = (t, redis) => [
  "--config",
  configFile(t, { redis, listen: "http://127.0.0.1:0", mcpServers: { a: ledgerFor(t).server("modern") } }),
];

async function doctorsFinding(t, redis) {
  const { stdout } = await runBridge(["doctor", "--json", ...argumentsFor(t, redis)]);
  return JSON.parse(stdout).redis;
}

describe("Redis Cluster", { concurrency: true }, () => {
  const clusterFor = async (t) =>
    redisFor(t, { config: ["--cluster-enabled", "yes", "--cluster-port", String(await freePort())] });

  test("is refused by name at the start and by the doctor, whatever the database", async (t) => {
    const { url } = await clusterFor(t);
    for (const redis of [url, `${url}/1`]) {
      const { code, stderr } = await runBridge(argumentsFor(t, redis));
      assert.equal(code, 2);
      assert.match(stderr, /Redis Cluster, which is not supported/);
    }
    assert.match((await doctorsFinding(t, url)).message, /Redis Cluster, which is not supported/);
  });

  test("is named in the log and to clients if it comes up after the bridge", async (t) => {
    const redis = await clusterFor(t);
    await redis.kill();
    const mcpServers = { a: ledgerFor(t).server("legacy") };
    const bridge = await bridgeFor(t, { config: { redis: redis.url, mcpServers } });
    await redis.restart();
    await bridge.waitForLog(({ msg }) => /Redis Cluster/.test(msg));
    const { error } = await clientOf(bridge, "a").callTool("write", { key: "k" });
    assert.deepEqual(error.data, { reason: "store_unavailable", retryable: true });
    assert.match(error.message, /Redis Cluster/);
  });
});

describe("the rights of the bridge's user", { concurrency: true }, () => {
  test("are in the manual", () => {
    const manual = readFileSync(new URL("../../../docs/redis.md", import.meta.url), "utf8");
    assert.equal(/^ACL SETUSER .* resetchannels (.*)$/m.exec(manual)[1], ACL_RULES.join(" "));
  });

  test("are each named by the check when they are missing", async (t) => {
    const redis = await redisFor(t);
    for (const rule of ACL_RULES) {
      const others = ACL_RULES.filter((other) => other !== rule);
      const replica = await join(t, await userWith(redis, others));
      const named = {
        "~": /denies SET on the bridge's keys/,
        "&": /denies PUBLISH on the bridge's channels, SUBSCRIBE on/,
        "+": new RegExp(`denies ${rule.slice(1)}\\. `, "i"),
      };
      await eventually(() => assert.rejects(replica.check(), named[rule[0]]));
      await replica.close();
    }
  });

  test("are checked by the doctor, and one that is granted later is taken up", async (t) => {
    const redis = await redisFor(t);
    const url = await userWith(redis, [...ACL_RULES, "-getdel", "-subscribe"]);
    const replica = await join(t, url);
    assert.match((await doctorsFinding(t, url)).message, /denies GETDEL, SUBSCRIBE\. .* \+getdel/);
    await userWith(redis, ACL_RULES);
    assert.deepEqual(await doctorsFinding(t, url), { ok: true });
    await recovered(replica);
  });

  test("are all that replicas need, and each is used", async (t) => {
    const redis = await startRedis();
    const ledger = createLedger();
    const bridges = [];
    t.after(() => Promise.all(bridges.map(stopNow)).then(redis.stop).then(ledger.remove));
    const config = {
      redis: await userWith(redis, ACL_RULES),
      credentialsKey: "a key that the replicas share, for this test",
      mcpServers: { legacy: ledger.server("legacy", { asks: ["ask"], taskAfterMs: 1 }) },
    };
    bridges.push(...(await Promise.all([1, 2].map(() => startBridge({ config })))));
    await settled(redis, 2);
    const [owner, other] = bridges.map((bridge) => clientOf(bridge, "legacy"));

    const retry = await park(owner, "parked");
    assert.deepEqual(reportOf(await other.request("tools/call", retry)).answers, ["parked 1!"]);
    reportOf(await other.callTool("write", { key: "parcel", bytes: 200_000 }));
    const tasks = { capabilities: WITH_TASKS };
    const { taskId } = (await owner.callTool("write", { key: "task", held: true }, tasks)).result;
    ledger.release("task");
    await eventually(async () =>
      assert.equal((await other.request("tasks/get", { taskId }, tasks)).result.status, "completed"),
    );
    const [ended] = await Promise.all([1, 2].map(() => openSession(`${bridges[0].url}/legacy`)));
    reportOf(await ended.callTool("write", { key: "legacy" }));
    await ended.delete();
    await stopNow(bridges[0]);
    await eventually(async () => reportOf(await other.callTool("write", { key: "moved" })));
    // A replica pings only once it has been connected for a second.
    await eventually(async () => assert.match(await command(redis, "INFO", "commandstats"), /_ping:/));
    await stopNow(bridges[1]);

    assert.deepEqual(await command(redis, "ACL", "LOG"), []);
    const statistics = await command(redis, "INFO", "commandstats");
    const unused = ACL_RULES.filter((rule) => rule[0] === "+" && !statistics.includes(`_${rule.slice(1)}:`));
    assert.deepEqual(unused, []);
  });
});
