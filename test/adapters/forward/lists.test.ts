import assert from "node:assert/strict";
import { test } from "node:test";
import { Lists, SharedPages } from "../../../src/adapters/forward/lists.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";

test("sessions that list the same keep one copy of it, and one that lists otherwise keeps its own", async () => {
  const shared = new SharedPages();
  const pageOf = async (name: string) => {
    const lists = new Lists(Fields.of({ capabilities: { tools: {} } }), shared);
    await lists.fetch("tools/list", Fields.EMPTY, async () => ({ result: Fields.of({ tools: [{ name }] }) }));
    return lists.cached("tools/list", Fields.EMPTY).result;
  };
  const [first, same, other] = [await pageOf("a"), await pageOf("a"), await pageOf("b")];
  assert.equal(same, first);
  assert.deepEqual([first.value("tools"), other.value("tools")], [[{ name: "a" }], [{ name: "b" }]]);
});
