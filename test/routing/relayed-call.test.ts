import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { CallerSeal } from "../../src/cluster/caller-seal.ts";
import { BridgeError } from "../../src/protocol/errors.ts";
import { toJson } from "../../src/protocol/json/bytes.ts";
import { Fields } from "../../src/protocol/json/fields.ts";
import { failed, notification } from "../../src/protocol/message.ts";
import { answerCall, relayCall } from "../../src/routing/relayed-call.ts";

const RUNS = { seed: 1, numRuns: 200 };
const PLAIN = { noNullPrototype: true };
const seal = new CallerSeal("key");
const text = fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom("\n", "\ud800"));
const texts = fc.dictionary(text, text, PLAIN);
const fields = fc.dictionary(text, fc.jsonValue({ maxDepth: 2 })).map((value) => Fields.parse(toJson(value)));
const optional = (value) => fc.option(value, { nil: undefined });
const calls = fc.record({
  method: text,
  params: fields,
  caller: fc.record({ name: text, credential: optional(fc.record({ holder: text, headers: texts }, PLAIN)) }),
  era: fc.constantFrom("modern", "legacy"),
  revision: text,
  mirrored: optional(texts),
});
const replies = fc.oneof(
  fields.map((result) => ({ result })),
  fields.map((error) => ({ error })),
  text.map((message) => failed(new BridgeError("timeout", message, { retryable: true }))),
);

const callAsSeen = ({ method, params, caller, era, revision, mirrored }) => [
  [method, params.json, era, revision, mirrored],
  [caller.name, caller.credential],
];
const replyAsSeen = ({ result, error, failure }) => [result?.json, error?.json, failure?.retryable];

test("a call, its notifications and its reply cross to another replica unchanged", async () => {
  const crosses = fc.asyncProperty(calls, fields, replies, async (call, progress, reply) => {
    const heard = [];
    const serve = async (arrived) => {
      assert.deepEqual(callAsSeen(arrived), callAsSeen(call));
      arrived.notify(notification(call.method, progress));
      return reply;
    };
    // The relay carries one byte for each character.
    const asBytes = (payload: string) => Buffer.from(payload, "latin1").toString("latin1");
    const send = async (_replica, _service, payload, exchange) =>
      asBytes(await answerCall(asBytes(payload), exchange, seal, serve));
    const notify = ({ method, params }) => heard.push([method, params.json]);
    const answer = await relayCall({ relay: { send } }, "owner", "service", { ...call, notify }, seal);
    assert.deepEqual([replyAsSeen(answer), heard], [replyAsSeen(reply), [[call.method, progress.json]]]);
  });
  await fc.assert(crosses, RUNS);
});
