import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { getEventListeners } from "node:events";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "@keyv/redis";
import { BridgeError, CANCELLED } from "../../src/protocol/errors.ts";
import { eventually } from "../support/polling.ts";
import { aborted, command, exchange, listen, replicas } from "./rig.ts";

const MIB = 1024 * 1024;
const echo = async (payload) => payload;

describe("the relay", { concurrency: 4 }, () => {
  it("carries every byte, and messages in order ahead of the answer", async (t) => {
    const [, a, b] = await replicas(t, 2);
    const bytes = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte)).toString("latin1");
    b.relay.serve("a name\nwith €", async (payload, { message }) => {
      for (const each of ["", "two", payload]) message(each);
      return payload + payload;
    });
    const ours = exchange();
    assert.equal(await a.relay.send(b.id, "a name\nwith €", bytes, ours), bytes + bytes);
    assert.deepEqual(ours.messages, ["", "two", bytes]);
    assert.deepEqual([a.counted, b.counted], [["sent ok"], ["served ok"]]);
    assert.equal(getEventListeners(ours.signal, "abort").length, 0);
  });

  it("works in both directions and toward the replica itself", async (t) => {
    const [, ...members] = await replicas(t, 2);
    for (const { id, relay } of members) relay.serve("who", async () => id);
    for (const { relay } of members) {
      for (const { id } of members) assert.equal(await relay.send(id, "who", "", exchange()), id);
    }
  });

  it("sends the requests of one turn in one message, and runs them in order", async (t) => {
    const [redis, a, b] = await replicas(t, 2);
    const ran = [];
    b.relay.serve("run", async (payload) => `${ran.push(payload)}`);
    const payloads = Array.from({ length: 1000 }, (_, index) => `${index + 1}`);
    const answers = await Promise.all(payloads.map((each) => a.relay.send(b.id, "run", each, exchange())));
    assert.deepEqual([ran, answers], [payloads, payloads]);
    // The rest are the handshake and heartbeats.
    const [, publishes] = /cmdstat_publish:calls=(\d+)/.exec(await command(redis, "INFO", "commandstats"));
    assert.ok(Number(publishes) < 100, publishes);
  });

  it("delivers the answerer's error as it was thrown", async (t) => {
    const [, a, b] = await replicas(t, 2);
    const details = { retryable: true, data: { tool: "é" }, headers: { "Retry-After": "1" } };
    b.relay.serve("fail", echo);
    b.relay.serve("fail", () => {
      throw new BridgeError("overloaded", "No room — none", details);
    });
    const error = await a.relay.send(b.id, "fail", "", exchange()).catch((error) => error);
    assert.ok(error instanceof BridgeError);
    assert.deepEqual([error.reason, error.message, error.details], ["overloaded", "No room — none", details]);
    assert.deepEqual([a.counted, b.counted], [["sent failed"], ["served failed"]]);
  });

  it("fails a request for a service that the replica lacks as retryable", async (t) => {
    const [, a, b] = await replicas(t, 2);
    await assert.rejects(a.relay.send(b.id, "none", "", exchange()), {
      reason: "owner_lost",
      retryable: true,
    });
  });

  it("carries a cancellation, and never sends what was cancelled before the link opened", async (t) => {
    const [, a, b] = await replicas(t, 2);
    const ran = [];
    b.relay.serve("run", async (payload) => `${ran.push(payload)}`);
    const early = new AbortController();
    const unsent = a.relay.send(b.id, "run", "early", exchange(early.signal));
    early.abort();
    await assert.rejects(unsent, CANCELLED);
    await assert.rejects(a.relay.send(b.id, "run", "aborted", exchange(early.signal)), CANCELLED);

    const controller = new AbortController();
    const { served, outcome } = await listen(a, b, controller.signal);
    controller.abort();
    assert.equal(await outcome, CANCELLED);
    await aborted(served.signal);
    assert.deepEqual(ran, []);
  });

  it("ends only the exchange whose consumer throws", async (t) => {
    const [, a, b] = await replicas(t, 2);
    const { served } = await listen(a, b);
    const message = () => assert.fail("full");
    await assert.rejects(a.relay.send(b.id, "listen", "", { ...exchange(), message }), /full/);
    assert.equal(served.signal.aborted, false);
  });

  it("keeps a quiet exchange open past every deadline, whatever else is on the channel", async (t) => {
    const [redis, a, b] = await replicas(t, 2);
    const { served, messages } = await listen(a, b);
    for (const junk of ["", "junk\n", "null\n", '["x",null]\n', '["x",{},"secret"]\n']) {
      await command(redis, "PUBLISH", `mcp-bridge:v1:relay:${b.id}`, junk);
    }
    await sleep(6000);
    served.message("still here");
    await eventually(() => assert.deepEqual(messages, ["listening", "still here"]));
  });

  it("ends open exchanges on both sides when a replica closes", async (t) => {
    const [, a, b] = await replicas(t, 2);
    const [toward, from] = [await listen(a, b), await listen(b, a)];
    await b.close();
    const { reason, retryable } = await toward.outcome;
    assert.deepEqual([reason, retryable], ["outcome_unknown", false]);
    await aborted(from.served.signal);
    await assert.rejects(a.relay.send(b.id, "listen", "", exchange()), { reason: "owner_lost" });
  });

  it("ends exchanges when Redis drops the subscribers, and then works again", async (t) => {
    const [redis, a, b] = await replicas(t, 2);
    const { served, outcome } = await listen(a, b);
    await command(redis, "CLIENT", "KILL", "TYPE", "pubsub");
    assert.equal((await outcome).reason, "outcome_unknown");
    await aborted(served.signal);
    b.relay.serve("echo", echo);
    assert.equal(await eventually(() => a.relay.send(b.id, "echo", "again", exchange())), "again");
  });

  it("lets Redis see no large body in the clear", async (t) => {
    const [redis, a, b] = await replicas(t, 2);
    const seen = [];
    const monitor = await createClient({ url: redis.url }).connect();
    await monitor.monitor((line) => seen.push(line));
    b.relay.serve("length", async (payload) => `${payload.length}`);
    assert.equal(await a.relay.send(b.id, "length", "private".repeat(10_000), exchange()), "70000");
    await eventually(() => assert.ok(seen.some((line) => line.includes("GETDEL"))));
    monitor.destroy();
    assert.ok(seen.some((line) => /"SET" "mcp-bridge:v1:parcel:.*"PX"/.test(line)));
    assert.ok(!seen.some((line) => line.includes("private")));
  });
});

it("relays several bodies of 64 MiB at once, in order, and leaves none in Redis", async (t) => {
  const [redis, a, b] = await replicas(t, 2, { config: ["--maxmemory", "32mb"] });
  const body = randomBytes(64 * MIB).toString("latin1");
  b.relay.serve("large", async (payload, { message }) => {
    for (const each of ["before", payload, "after"]) message(each);
    return body;
  });
  const calls = [1, 2, 3].map(async (size) => {
    const [ours, request] = [exchange(), body.slice(0, size * MIB)];
    assert.ok((await a.relay.send(b.id, "large", request, ours)) === body);
    assert.ok(ours.messages.join() === `before,${request},after`);
  });
  await Promise.all(calls);
  assert.deepEqual(await command(redis, "KEYS", "*parcel*"), []);
});
