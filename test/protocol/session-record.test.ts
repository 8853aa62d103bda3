import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { toJson } from "../../src/protocol/json/bytes.ts";
import { Fields } from "../../src/protocol/json/fields.ts";
import { SessionRecord } from "../../src/protocol/session-record.ts";

const RUNS = { seed: 1, numRuns: 200 };
const text = fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom("__proto__", "\ud800"));
const optional = (value) => fc.option(value, { nil: undefined });
const part = fc.record({
  portable: fc.boolean(),
  toolState: fc.record(
    { toolRan: fc.boolean(), loss: optional(fc.constantFrom("evicted", "idle")) },
    { noNullPrototype: true },
  ),
});
const sessions = fc.record({
  initialize: fc.dictionary(text, fc.jsonValue({ stringUnit: "binary", maxDepth: 2 })),
  own: part,
  chosen: fc.record({ revision: optional(text), logLevel: optional(text), announced: fc.array(text) }),
  subscriptions: fc.array(text),
  members: fc.array(fc.tuple(text, part)),
});

test("a record opens with all that it was saved with", () => {
  const opens = fc.property(sessions, ({ initialize, own, chosen, subscriptions, members }) => {
    const record = Object.assign(new SessionRecord(Fields.parse(toJson(initialize))), own, chosen);
    for (const uri of subscriptions) record.subscriptions.add(uri);
    for (const [server, each] of members) Object.assign(record.member(server), each);
    const partOf = ({ id, portable, toolState }) => ({ id, portable, toolState });
    const contents = (each) => [
      [each.initialize.json, each.revision, each.logLevel, each.announced, each.subscriptions],
      [each, ...members.map(([server]) => each.member(server))].map(partOf),
    ];
    assert.deepEqual(contents(SessionRecord.parse(record.format())), contents(record));
  });
  fc.assert(opens, RUNS);
});
