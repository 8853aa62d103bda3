// A link's rules, with the packets of its two ends carried by hand.

import assert from "node:assert/strict";
import { it } from "node:test";
import fc from "fast-check";
import { Answerer } from "../../src/cluster/relay/answerer.ts";
import { FrameReader, formatFrame } from "../../src/cluster/relay/frames.ts";
import { RelaySender } from "../../src/cluster/relay/sender.ts";
import { exchange } from "./rig.ts";

const MIB = 1024 * 1024;

function wire() {
  const packets = [];
  const send = async (_to, header, body = "") => packets.push([header, Buffer.from(body, "latin1")]) > 0;
  return { packets, error: undefined, send, knock: send, listen() {} };
}

async function linked(t) {
  const clock = { now: 0 };
  t.mock.method(performance, "now", () => clock.now);
  const [out, back, served] = [wire(), wire(), []];
  const sender = new RelaySender(out, "owner", 1);
  const answerer = new Answerer(back, "sender", -1, (_service, _payload, theirs) => {
    served.push(theirs);
    return new Promise(() => {});
  });
  async function carry(from, to) {
    await new Promise(setImmediate);
    for (const packet of from.packets.splice(0)) to.link.receive(...packet);
  }
  const forward = () => carry(out, answerer);
  const backward = () => carry(back, sender);
  await forward();
  await backward();
  const send = (payload = "") => sender.send("service", payload, exchange()).catch((error) => error);
  return { clock, out, back, served, sender, answerer, forward, backward, send };
}

it("reads the same frames however the stream is cut", () => {
  const payload = fc.uint8Array().map((bytes) => Buffer.from(bytes).toString("latin1"));
  const frame = fc.tuple(fc.constantFrom("Q", "A"), fc.nat(), payload);
  const property = fc.property(fc.array(frame), fc.integer({ min: 1, max: 60 }), (tuples, size) => {
    const frames = tuples.map(([kind, exchange, payload]) => ({ kind, exchange, payload }));
    const stream = Buffer.from(frames.map(formatFrame).join(""), "latin1");
    const [reader, read] = [new FrameReader(), []];
    for (let at = 0; at < stream.length; at += size)
      read.push(...reader.read(stream.subarray(at, at + size)));
    assert.deepEqual(read, frames);
  });
  fc.assert(property, { seed: 4 });
});

it("notices a lost packet at the next heartbeat, and tells which requests never arrived", async (t) => {
  const { out, served, sender, forward, backward, send } = await linked(t);
  const arrived = send();
  await forward();
  const lost = send();
  sender.link.flush();
  out.packets.length = 0;
  sender.link.tick();
  await forward();
  await backward();
  assert.deepEqual([(await arrived).reason, (await lost).reason], ["outcome_unknown", "owner_lost"]);
  assert.deepEqual(
    served.map(({ signal }) => signal.aborted),
    [true],
  );
});

it("runs a request only while its sender cannot have given up", async (t) => {
  const { clock, served, sender, forward, send } = await linked(t);
  void send();
  clock.now = 2999;
  sender.link.tick();
  await forward();
  assert.deepEqual([served.length, sender.link.state], [1, "open"]);

  const late = send();
  sender.link.flush();
  clock.now = 3001;
  sender.link.tick();
  assert.equal((await late).reason, "outcome_unknown");
  await forward();
  assert.equal(served.length, 1);
});

it("gives up on a peer that talks but does not hear", async (t) => {
  const { clock, served, answerer, forward, backward, send } = await linked(t);
  const outcome = send();
  await forward();
  for (clock.now = 500; clock.now <= 3500; clock.now += 500) {
    answerer.link.tick();
    await backward();
  }
  assert.equal((await outcome).reason, "outcome_unknown");
  assert.equal(served[0].signal.aborted, true);
});

it("sends a slow peer one window, and ends the exchange that piles up too much behind it", async (t) => {
  const { back, served, answerer, forward, send } = await linked(t);
  void send();
  void send();
  await forward();
  const [flood, bystander] = served;
  const payload = "x".repeat(MIB);
  let accepted = 0;
  for (; !flood.signal.aborted && accepted < 1000; accepted++) flood.message(payload);
  answerer.link.flush();
  assert.deepEqual([accepted, bystander.signal.aborted], [513, false]);
  assert.equal(Buffer.concat(back.packets.map(([, body]) => body)).length, 4 * MIB);
});
