import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { Fields } from "../../src/protocol/json/fields.ts";
import { Stop } from "../../src/runtime/stop.ts";
import { Outcomes } from "../../src/upstream/outcomes.ts";

const RUNS = { seed: 1, numRuns: 200 };
const text = fc.string({ unit: "binary" });

function outcomesInMemory() {
  const stored = new Map();
  const records = {
    offer: async (key, value) => Boolean(stored.set(key, value)),
    get: async (key) => stored.get(key),
  };
  const context = {
    identity: "s",
    cluster: { shared: true, records },
    closing: new Stop(),
    log: { warn() {} },
  };
  return new Outcomes(context, "taskId");
}

test("a saved reply comes back byte for byte, for its own binding alone", async () => {
  const value = fc.jsonValue({ stringUnit: "binary", maxDepth: 2 });
  const returns = fc.asyncProperty(
    fc.constantFrom("result", "error"),
    value,
    text,
    async (kind, content, binding) => {
      const outcomes = outcomesInMemory();
      const bytes = Buffer.from(JSON.stringify({ content }, null, 1)).toString("latin1");
      await outcomes.save(
        "handle",
        binding,
        { kind: "finished", reply: { [kind]: Fields.parse(bytes) } },
        1000,
      );
      assert.equal((await outcomes.find("handle", binding)).reply[kind].json, Fields.parse(bytes).json);
      assert.equal(await outcomes.find("handle", `${binding}!`), undefined);
    },
  );
  await fc.assert(returns, RUNS);
});

test("a reply of 1 MiB is saved, and one with a byte more is not", async () => {
  const save = (bytes: number) => {
    const result = Fields.of({ t: "x".repeat(bytes - '{"t":""}'.length) });
    return outcomesInMemory().save("handle", "binding", { kind: "finished", reply: { result } }, 1000);
  };
  assert.deepEqual([await save(2 ** 20), await save(2 ** 20 + 1)], [true, false]);
});
