import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { ExpiringMap } from "../../src/cluster/expiring-map.ts";
import { eventually } from "../support/polling.ts";
import { startRedis, type TestRedis } from "../support/redis.ts";
import { exchange, HOUR, join, recovered } from "./rig.ts";

for (const store of ["memory", "Redis"]) {
  describe(`a cluster on the ${store} store`, () => {
    let redis: TestRedis | undefined;
    before(async () => {
      if (store === "Redis") redis = await startRedis();
    });
    after(() => redis?.stop());

    async function member(t) {
      const cluster = await join(t, redis?.url);
      await recovered(cluster);
      return cluster;
    }

    it("says whether it is shared, answers a check, and has an id of its own", async (t) => {
      const [a, b] = [await member(t), await member(t)];
      await a.check();
      assert.equal(a.shared, store === "Redis");
      assert.notEqual(a.id, b.id);
    });

    for (const write of ["keep", "put"]) {
      it(`returns what ${write} stored, whatever it holds, until it is deleted`, async (t) => {
        const { records } = await member(t);
        for (const value of ["", "null", ":base64:AAAA", '{"expires":1}', "\u0000\u00ff\n€😀"]) {
          await records[write](write, value, HOUR);
          assert.equal(await records.get(write), value);
        }
        await records.delete(write);
        assert.equal(await records.get(write), undefined);
      });

      it(`lets a record from ${write} expire, even with a TTL of zero or a fraction`, async (t) => {
        const { records } = await member(t);
        for (const ttl of [0, -5, 20.5]) {
          await records[write]("brief", "value", ttl);
          await eventually(async () => assert.equal(await records.get("brief"), undefined));
        }
      });

      it(`applies ${write}, get and delete in the order of their calls`, async (t) => {
        const { records } = await member(t);
        const results = await Promise.all([
          records[write]("order", "first", HOUR),
          records.get("order"),
          records.delete("order"),
          records.get("order"),
          records.delete("order"),
          records[write]("reversed", "old", HOUR),
          records.delete("reversed"),
          records[write]("reversed", "new", HOUR),
        ]);
        assert.deepEqual([results[1], results[3]], ["first", undefined]);
        assert.equal(await records.get("reversed"), "new");
      });
    }

    it("holds a lease from claim or hold until release", async (t) => {
      const { id, leases } = await member(t);
      for (const take of ["claim", "hold"]) {
        assert.equal(leases.holds(take), false);
        await leases[take](take);
        leases.forget(take);
        assert.deepEqual(
          [leases.holds(take), await leases.owner(take), await leases.claim(take)],
          [true, id, id],
        );
        leases.release(take);
        assert.deepEqual([leases.holds(take), await leases.owner(take)], [false, undefined]);
      }
    });

    it("gives up its leases when it closes", async (t) => {
      const { leases, close } = await member(t);
      await leases.claim("closing");
      await close();
      assert.equal(leases.holds("closing"), false);
    });

    it("fails a request to a replica that does not exist as retryable", async (t) => {
      const { relay } = await member(t);
      await assert.rejects(relay.send("nobody", "echo", "", exchange()), {
        reason: "owner_lost",
        retryable: true,
      });
    });
  });
}

it("frees expired records in memory without their being read", (t) => {
  t.mock.timers.enable({ apis: ["setInterval", "Date"] });
  const map = new ExpiringMap();
  map.set("brief", { value: "", expires: 500 }).set("lasting", { value: "", expires: HOUR });
  t.mock.timers.tick(1000);
  assert.deepEqual([...map.keys()], ["lasting"]);
  map.close();
});
