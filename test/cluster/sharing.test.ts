import assert from "node:assert/strict";
import { once } from "node:events";
import { describe, it } from "node:test";
import { inspect } from "node:util";
import { eventually } from "../support/polling.ts";
import { startRedis } from "../support/redis.ts";
import { childReplica, command, HOUR, join, replicas } from "./rig.ts";

describe("replicas on one Redis", { concurrency: 3 }, () => {
  it("see each other's records and deletions", async (t) => {
    const [, a, b] = await replicas(t, 2);
    await a.records.keep("kept", "one", HOUR);
    await a.records.put("put", "two", HOUR);
    assert.equal(await b.records.get("kept"), "one");
    await a.records.delete("kept");
    await a.close();
    assert.deepEqual([await b.records.get("kept"), await b.records.get("put")], [undefined, "two"]);
  });

  it("agree on one owner for each key that they race for", async (t) => {
    const [, ...members] = await replicas(t, 3);
    const races = Array.from({ length: 200 }, async (_, index) => {
      const key = `race ${index}`;
      const owners = await Promise.all([...members, ...members].map(({ leases }) => leases.claim(key)));
      const holders = members.filter(({ leases }) => leases.holds(key)).map(({ id }) => id);
      assert.deepEqual([...new Set(owners)], holders);
    });
    await Promise.all(races);
  });

  it("can use a lease as a lock", async (t) => {
    const [, ...members] = await replicas(t, 3);
    const turns = members.map(async ({ id, leases, records }) => {
      for (let turn = 0; turn < 10; turn++) {
        while ((await leases.claim("lock")) !== id) leases.forget("lock");
        await records.put("count", String(Number((await records.get("count")) ?? 0) + 1), HOUR);
        leases.release("lock");
      }
    });
    await Promise.all(turns);
    assert.equal(await members[0].records.get("count"), "30");
  });

  it("spend one command on a thousand racing claims, and none on a known owner", async (t) => {
    const [redis, a, b] = await replicas(t, 2);
    await a.leases.hold("busy");
    await command(redis, "CONFIG", "RESETSTAT");
    await Promise.all(Array.from({ length: 1000 }, () => b.leases.claim("busy")));
    for (let call = 0; call < 1000; call++) assert.equal(await b.leases.owner("busy"), a.id);
    assert.match(await command(redis, "INFO", "commandstats"), /cmdstat_get:calls=1,/);
  });

  it("take over the leases of one that closes", async (t) => {
    const [, a, b] = await replicas(t, 2);
    await a.leases.hold("home");
    await a.close();
    assert.equal(await b.leases.claim("home"), b.id);
  });

  it("store every key with the version and a TTL, and none in the clear", async (t) => {
    const [redis, a] = await replicas(t, 1);
    await a.records.keep("handle-1", "value", HOUR);
    await a.records.put("handle-2", "value", HOUR);
    await a.leases.claim("handle-3");
    await a.leases.hold("handle-4");
    const keys = await command(redis, "KEYS", "*");
    assert.equal(keys.filter((key) => /:(record|lease):/.test(key)).length, 4);
    for (const key of keys) {
      assert.match(key, /^mcp-bridge:v1:(?!.*handle)/);
      assert.notEqual(await command(redis, "PTTL", key), -1);
    }
  });

  it("connect over TLS with a password, and let the process end when they close", async (t) => {
    const redis = await startRedis({ tls: true, password: "p@ss w/rd" });
    t.after(() => redis.stop());
    const { child } = await childReplica(t, redis.url, { NODE_EXTRA_CA_CERTS: redis.certificate });
    child.disconnect();
    assert.deepEqual(await once(child, "exit"), [0, null]);

    const distrustful = await join(t, redis.url);
    await eventually(() => assert.rejects(distrustful.check(), /self.signed certificate/));
  });

  for (const [fault, options, cause] of [
    ["is wrong", { password: "another" }, /WRONGPASS/],
    ["comes back in Redis's error", { config: ["--rename-command", "AUTH", ""] }, /unknown command/],
  ]) {
    it(`name the cause but not the password when it ${fault}`, async (t) => {
      const redis = await startRedis(options);
      t.after(() => redis.stop());
      const a = await join(t, `redis://:hunter2@127.0.0.1:${redis.port}`);
      await eventually(() => assert.rejects(a.check(), cause));
      assert.doesNotMatch(inspect([a.logged, await a.check().catch((error) => error)]), /hunter2/);
      assert.equal(a.logged.length, 1);
    });
  }

  it("leave no socket behind when they close while still connecting", async (t) => {
    const [redis] = await replicas(t, 0);
    await Promise.all(Array.from({ length: 5 }, async () => (await join(t, redis.url)).close()));
    await eventually(async () =>
      assert.match(await command(redis, "INFO", "clients"), /connected_clients:1\s/),
    );
  });

  it("refuse a malformed URL without quoting it", async (t) => {
    const error = await join(t, "redis://:hunter2@127.0.0.1:port").catch((error) => error);
    assert.match(error.message, /Redis URL/);
    assert.doesNotMatch(inspect(error), /hunter2/);
  });
});
