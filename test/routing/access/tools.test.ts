import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import fc from "fast-check";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { Permit } from "../../../src/routing/access/rules.ts";
import { ToolPolicy } from "../../../src/routing/access/tools.ts";
import { connectTool } from "../../../src/routing/login/stand-in.ts";

function visible(tools, names) {
  const list = Fields.of({ tools: names.map((name) => ({ name })) });
  return new ToolPolicy("s", { deny: [], ...tools })
    .filter(Permit.EVERYTHING, list)
    .value("tools")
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

test("a filtered list is the same object for as long as the server's is", () => {
  const policy = new ToolPolicy("s", { deny: ["b"] });
  const list = Fields.of({ tools: [{ name: "a" }, { name: "b" }] });
  assert.equal(policy.filter(Permit.EVERYTHING, list), policy.filter(Permit.EVERYTHING, list));
});

test("permits that come to the same tools share one copy of the list", () => {
  const policy = new ToolPolicy("s", { deny: [] });
  const list = Fields.of({ tools: [{ name: "a" }, { name: "b" }] });
  const [first, same, other] = ["a", "a*", "b"].map((glob) =>
    policy.filter(new Permit([{ tools: [glob] }]), list),
  );
  assert.equal(first, same);
  assert.deepEqual([first.value("tools"), other.value("tools")], [[{ name: "a" }], [{ name: "b" }]]);
});

test("the bridge's own connect is never hidden, and a server's is", () => {
  const policy = new ToolPolicy("s", { allow: [], deny: [] });
  const count = (tool) =>
    policy.filter(Permit.EVERYTHING, Fields.of({ tools: [tool] })).value("tools").length;
  assert.equal(count(JSON.parse(connectTool("s").json)), 1);
  assert.equal(count({ name: "connect" }), 0);
});

test("a filtered list that nobody holds leaves memory, and is made again", async () => {
  setFlagsFromString("--expose-gc");
  const policy = new ToolPolicy("s", { deny: ["b"] });
  const list = Fields.of({ tools: [{ name: "a" }, { name: "b" }] });
  const filtered = new WeakRef(policy.filter(Permit.EVERYTHING, list));
  await setImmediate();
  runInNewContext("gc")();
  assert.equal(filtered.deref(), undefined);
  assert.deepEqual(policy.filter(Permit.EVERYTHING, list).value("tools"), [{ name: "a" }]);
});
