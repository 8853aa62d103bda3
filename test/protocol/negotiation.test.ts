import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { Fields } from "../../src/protocol/json/fields.ts";
import { olderInitialize } from "../../src/protocol/negotiation.ts";
import { LEGACY } from "../../src/protocol/revisions.ts";

const SEEDED = { seed: 19, numRuns: 200 };
const REVISIONS = Object.keys(LEGACY);
const junk = fc.jsonValue({ maxDepth: 2 });
const capability = fc.oneof(fc.constantFrom({}, { form: {} }, { url: {} }, { tools: {} }), junk);
const capabilities = fc.record(
  { elicitation: capability, sampling: capability, tasks: junk, extensions: junk },
  { requiredKeys: [] },
);
const words = fc.subarray([...REVISIONS, "2026-07-28", "protocol version", "elicitation"]);
const complaint = fc.record({
  message: words.map(String),
  data: fc.oneof(fc.record({ supported: words }), junk),
});

test("whatever a server complains of, it never gets the same initialize twice, nor more than seven", () => {
  const holds = (protocolVersion, declared, complaints) => {
    const tried = [];
    let next = Fields.of({ protocolVersion, capabilities: declared });
    while (next) {
      tried.push(next);
      assert.ok(tried.length <= 7 && REVISIONS.includes(next.string("protocolVersion")));
      next = olderInitialize(tried, { error: Fields.of(complaints[tried.length % complaints.length]) });
    }
    assert.equal(new Set(tried.map(({ json }) => json)).size, tried.length);
  };
  fc.assert(
    fc.property(
      fc.constantFrom(...REVISIONS),
      fc.oneof(capabilities, junk),
      fc.array(complaint, { minLength: 1 }),
      holds,
    ),
    SEEDED,
  );
});
