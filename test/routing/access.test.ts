import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { Fields } from "../../src/protocol/json/fields.ts";
import { ToolPolicy } from "../../src/routing/access.ts";

function visible(tools, names) {
  const list = { result: Fields.of({ tools: names.map((name) => ({ name })) }) };
  return ToolPolicy.of({ deny: [], ...tools })
    .filter(list)
    .result.value("tools")
    .map(({ name }) => name);
}

test("deny outranks allow", () => {
  assert.deepEqual(
    visible({ allow: ["read_*"], deny: ["*_secret"] }, ["read_file", "read_secret", "write"]),
    ["read_file"],
  );
});

test("an empty allow list allows nothing", () => {
  assert.deepEqual(visible({ allow: [] }, ["read"]), []);
});

test("a glob matches what its regular expression matches", () => {
  const text = (letters) => fc.string({ unit: fc.constantFrom(...letters), maxLength: 7 });
  const agrees = (glob, name) => {
    const pattern = new RegExp(
      `^${glob.replaceAll(".", "\\.").replaceAll("?", ".").replaceAll("*", ".*")}$`,
      "s",
    );
    assert.equal(visible({ allow: [glob] }, [name]).length === 1, pattern.test(name));
  };
  fc.assert(fc.property(text("ab.*?"), text("ab.*\n"), agrees), { seed: 6, numRuns: 5000 });
});

test("a second name in another case cannot get a call past the policy", () => {
  const policy = ToolPolicy.of({ deny: ["write"] });
  assert.throws(() => policy.check(Fields.of({ name: "read", Name: "write" })), /repeated/);
  assert.throws(() => policy.check(Fields.of({ name: "write" })), {
    code: -32602,
    message: "Unknown tool: write",
  });
});
