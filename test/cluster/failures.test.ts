import assert from "node:assert/strict";
import { once } from "node:events";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually } from "../support/polling.ts";
import { startRedis } from "../support/redis.ts";
import {
  aborted,
  childReplica,
  command,
  exchange,
  HOUR,
  join,
  listen,
  recovered,
  replicas,
  settlesAtOnce,
} from "./rig.ts";

const UNAVAILABLE = { reason: "store_unavailable", retryable: true };

async function assertWorksAlone({ id, records, leases, relay, check }) {
  await assert.rejects(check(), UNAVAILABLE);
  const refused = [
    records.put("refused", "value", HOUR),
    records.get("refused"),
    leases.claim("refused"),
    leases.owner("refused"),
    relay.send("another", "run", "", exchange()),
  ].map((operation) => assert.rejects(operation, UNAVAILABLE));
  const accepted = [
    records.keep("meanwhile", "kept", HOUR),
    records.delete("other"),
    leases.hold("meanwhile"),
  ];
  assert.ok(await settlesAtOnce(Promise.all([...refused, ...accepted])));
  await Promise.all([...refused, ...accepted]);
  assert.deepEqual([await records.get("meanwhile"), await leases.claim("meanwhile")], ["kept", id]);
}

describe("when Redis fails", { concurrency: 6 }, () => {
  for (const [fault, revive] of [
    ["kill", "restart"],
    ["freeze", "thaw"],
  ]) {
    it(`a replica that starts after a ${fault} works alone, and joins later`, async (t) => {
      const redis = await startRedis();
      t.after(() => redis.stop());
      await redis[fault]();
      const a = await join(t, redis.url);
      await assertWorksAlone(a);
      await redis[revive]();
      const b = await join(t, redis.url);
      await eventually(async () => assert.equal(await b.records.get("meanwhile"), "kept"));
      assert.equal(await b.leases.claim("meanwhile"), a.id);
    });

    it(`a long ${fault} costs open exchanges, but no lease or kept record, and nothing is replayed`, async (t) => {
      const [redis, a, b] = await replicas(t, 2);
      const ran = [];
      a.relay.serve("run", async (payload) => `${ran.push(payload)}`);
      await a.leases.claim("home", () => ran.push("lost"));
      await a.leases.claim("released");
      await a.records.keep("parked", "kept", HOUR);
      await a.records.keep("deleted", "kept", HOUR);
      const { served, outcome } = await listen(b, a);

      await redis[fault]();
      await Promise.all([
        assert.rejects(b.relay.send(a.id, "run", "late", exchange()), {
          reason: /^(outcome_unknown|store_unavailable)$/,
        }),
        assert.rejects(a.leases.claim("unanswered"), UNAVAILABLE),
        a.records.keep("in flight", "kept", HOUR),
      ]);
      assert.equal((await outcome).reason, "outcome_unknown");
      await aborted(served.signal);
      await assertWorksAlone(a);
      a.leases.release("released");
      await a.records.delete("deleted");
      assert.equal(a.leases.holds("home"), true);

      await redis[revive]();
      await eventually(() => b.check());
      const [owners, values] = await Promise.all([
        Promise.all(["home", "meanwhile"].map((key) => b.leases.claim(key))),
        Promise.all(["parked", "in flight", "meanwhile"].map((key) => b.records.get(key))),
      ]);
      assert.deepEqual(
        [owners, values],
        [
          [a.id, a.id],
          ["kept", "kept", "kept"],
        ],
      );
      await b.relay.send(a.id, "run", "fresh", exchange());
      assert.deepEqual(ran, ["fresh"]);
      await recovered(a, b);
      for (const key of ["released", "unanswered", "refused"])
        assert.equal(await b.leases.owner(key), undefined);
      for (const key of ["deleted", "refused"]) assert.equal(await b.records.get(key), undefined);
    });
  }

  it("a replica closes while Redis is frozen", async (t) => {
    const [redis] = await replicas(t, 0);
    const { child } = await childReplica(t, redis.url);
    redis.freeze();
    child.disconnect();
    assert.deepEqual(await once(child, "exit"), [0, null]);
  });

  it("what is written while Redis is out of memory arrives once it has room", async (t) => {
    const [redis, a, b] = await replicas(t, 2);
    await command(redis, "CONFIG", "SET", "maxmemory", "1");
    await a.records.keep("parked", "kept", HOUR);
    await assert.rejects(a.check(), /OOM/);
    await command(redis, "CONFIG", "SET", "maxmemory", "0");
    await eventually(async () => assert.equal(await b.records.get("parked"), "kept"));
  });
});

it("others wait while an owner writes 40,000 leases and records into a flushed Redis", async (t) => {
  const [redis, a, b] = await replicas(t, 2);
  for (let lot = 0; lot < 40; lot++) {
    const keys = Array.from({ length: 1000 }, (_, index) => `key ${lot * 1000 + index}`);
    await Promise.all(keys.flatMap((key) => [a.leases.hold(key), a.records.keep(key, "kept", HOUR)]));
  }
  await command(redis, "FLUSHALL");
  // A slow machine may exhaust their patience, which is an error and never a wrong answer.
  const answers = [() => b.leases.claim("key 39999"), () => b.records.get("key 39999")].map(eventually);
  assert.deepEqual(await Promise.all(answers), [a.id, "kept"]);
  assert.equal((await command(redis, "KEYS", "*:lease:*")).length, 40_000);
});

describe("when a replica fails", { concurrency: 3 }, () => {
  it("a killed owner's exchanges end, and its lease is free once a request to it has failed", async (t) => {
    const [redis, a] = await replicas(t, 1);
    const { id, child } = await childReplica(t, redis.url);
    assert.equal(await a.leases.claim("home"), id);
    const ours = exchange();
    const outcome = a.relay.send(id, "listen", "", ours).catch((error) => error);
    const served = new Promise((resolve) =>
      a.relay.serve("listen", (_, theirs) => new Promise(() => resolve(theirs))),
    );
    child.send(a.id);
    const { signal } = await served;
    await eventually(() => assert.equal(ours.messages.length, 1));

    child.kill("SIGKILL");
    assert.equal((await outcome).reason, "outcome_unknown");
    await aborted(signal);
    await assert.rejects(a.relay.send(id, "run", "", exchange()), { reason: "owner_lost", retryable: true });
    a.leases.forget("home");
    assert.equal(await a.leases.claim("home"), a.id);
  });

  it("an owner that stalls for a second keeps its lease and answers", async (t) => {
    const [redis, a] = await replicas(t, 1);
    const { id, child } = await childReplica(t, redis.url);
    await a.relay.send(id, "run", "before", exchange());
    child.kill("SIGSTOP");
    const answer = a.relay.send(id, "run", "during", exchange());
    await sleep(1000);
    const owner = a.leases.claim("home");
    child.kill("SIGCONT");
    assert.deepEqual([await owner, await answer], [id, "during"]);
  });

  it("an owner that stalls for long learns that it lost its lease, and runs no stale request", async (t) => {
    const [redis, a] = await replicas(t, 1);
    const { id, child, saw, events } = await childReplica(t, redis.url);
    await a.relay.send(id, "run", "before", exchange());
    child.kill("SIGSTOP");
    await assert.rejects(a.relay.send(id, "run", "stale", exchange()), { reason: "outcome_unknown" });
    await eventually(async () => assert.equal(await a.leases.claim("home"), a.id));

    child.kill("SIGCONT");
    await saw("lost");
    await eventually(() => a.relay.send(id, "run", "after", exchange()));
    await saw("ran after");
    assert.equal(events.includes("ran stale"), false);
    assert.equal(a.leases.holds("home"), true);
  });
});
