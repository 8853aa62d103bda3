// The judge is the official legacy client's own parser and validator.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ToolSchema } from "@modelcontextprotocol/sdk/types.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import fc from "fast-check";
import { fromJson, toJson } from "../../../src/protocol/json/bytes.ts";
import { legacyTools } from "../../../src/protocol/translate/to-legacy-tools.ts";

const DIALECT = "https://json-schema.org/draft/2020-12/schema";
const object = (properties, rest) => ({ type: "object", properties, ...rest });
const tree = (ref, rest) => ({ type: "array", items: { anyOf: [{ type: "number" }, ref] }, ...rest });

function listed(outputSchema, inputSchema = { type: "object" }) {
  let wrapped = false;
  const tools = legacyTools(toJson([{ name: "a", inputSchema, outputSchema }]), false, (_, flag) => {
    wrapped = flag;
  });
  const tool = ToolSchema.parse(fromJson(tools)[0]);
  // A client compiles a schema again each time that it lists the tools.
  const validator = new AjvJsonSchemaValidator();
  const [, validate] = [1, 2].map(
    () => tool.outputSchema && validator.getValidator(structuredClone(tool.outputSchema)),
  );
  return { ...tool, wrapped, accepts: (result) => validate(wrapped ? { result } : result).valid };
}

test("a list that needs no change keeps its bytes", () => {
  const schema =
    '{ "type": "object", "properties": { "a": { "$ref": "#/$defs/a" } }, "$defs": { "a": { "maximum": 1.10 } } }';
  const tools = `[ { "name": "a", "inputSchema": ${schema}, "outputSchema": ${schema} } ]`;
  assert.equal(legacyTools(tools, false), tools);
});

test("boolean schemas of properties are spelled as objects", () => {
  const schema = object({ any: true, none: false }, { additionalProperties: false });
  assert.ok(!ToolSchema.safeParse({ name: "a", inputSchema: schema }).success);
  const expected = object({ any: {}, none: { not: {} } }, { additionalProperties: false });
  const { inputSchema, outputSchema, wrapped } = listed(schema, schema);
  assert.deepEqual([inputSchema, outputSchema, wrapped], [expected, expected, false]);
});

test("a schema that is no object is wrapped, and its dialect moves to the root", () => {
  assert.deepEqual(listed({ $schema: DIALECT, type: "array" }).outputSchema, {
    $schema: DIALECT,
    ...object({ result: { type: "array" } }, { required: ["result"] }),
  });
});

const $defs = { n: { type: "number" } };
const KEPT = {
  "a union with null": [{ type: ["object", "null"] }, {}, 1],
  "a reference to $defs": [{ type: "array", items: { $ref: "#/$defs/n" }, $defs }, [1], ["x"]],
  "a reference at its root": [{ $ref: "#/$defs/n", $defs }, 1, "x"],
  "a reference to its root": [tree({ $ref: "#" }), [1, [2]], [["x"]]],
  "an escaped reference": [{ $ref: "#/$defs/a~1b%20%C3%A9", $defs: { "a/b é": $defs.n } }, 1, "x"],
  "an anchor": [
    { type: "array", items: { $ref: "#n" }, $defs: { n: { $anchor: "n", ...$defs.n } } },
    [1],
    ["x"],
  ],
  "an id of its own": [tree({ $ref: "#/$defs/n" }, { $id: "https://a.test/s", $defs }), [1], ["x"]],
  "a constant that looks like a reference": [{ const: { $ref: "#/x" } }, { $ref: "#/x" }, {}],
  "a property named like a keyword": [
    { properties: { const: { $ref: "#/$defs/n" } }, $defs },
    { const: 1 },
    { const: "x" },
  ],
  "a closed tuple": [{ type: "array", prefixItems: [{ type: "string" }], items: false }, ["x"], 1],
  "a tuple in an object": [
    object({ a: { prefixItems: [{ type: "string" }], items: $defs.n } }),
    { a: ["x", 1] },
    1,
  ],
};
for (const [what, [schema, good, bad]] of Object.entries(KEPT)) {
  test(`an output schema with ${what} still judges its values`, () => {
    const { accepts } = listed(schema);
    assert.deepEqual([accepts(good), accepts(bad)], [true, false]);
  });
}

let deep = { $ref: "#" };
for (let level = 0; level < 1000; level++) deep = { items: deep };
const WITHHELD = {
  "a reference to another document": object({ a: { $ref: "https://a.test/s" } }),
  "a reference to nothing": object({ a: { $ref: "#/$defs/gone" } }),
  "an anchor at its root": object({ a: { $ref: "#top" } }, { $anchor: "top" }),
  "an empty enum": object({ a: { enum: [] } }),
  "a pattern that is not valid in Unicode mode": object({ a: { pattern: "^[\\w-.]+$" } }),
  "minContains of 0": { type: "array", contains: { type: "string" }, minContains: 0 },
  "more depth than is walked": deep,
};
for (const [what, schema] of Object.entries(WITHHELD)) {
  test(`an output schema with ${what} is left out, and the tool stays`, () => {
    const { name, outputSchema, wrapped } = listed(schema);
    assert.deepEqual([name, outputSchema, wrapped], ["a", undefined, false]);
  });
}

test("the client compiles whatever mix of keywords it is given", () => {
  const { node } = fc.letrec((tie) => {
    const child = fc.oneof({ maxDepth: 3 }, fc.boolean(), tie("node"));
    const named = fc.dictionary(fc.constantFrom("a", "enum", "$ref"), child, { maxKeys: 2 });
    const list = fc.array(child, { minLength: 1, maxLength: 2 });
    const keywords = {
      type: fc.constantFrom("object", "array", ["object", "null"]),
      properties: fc.dictionary(
        fc.constantFrom("a", "enum"),
        fc.oneof(
          child,
          fc.record({
            $ref: fc.constantFrom("#", "#/$defs/a", "#/items", "#/anyOf/0"),
            title: fc.constant("t"),
          }),
        ),
      ),
      $defs: named,
      items: child,
      prefixItems: list,
      anyOf: list,
    };
    return { node: fc.record(keywords, { requiredKeys: [] }) };
  });
  const compiles = (schema) => assert.equal(listed(schema).name, "a");
  fc.assert(fc.property(node, compiles), { seed: 7, numRuns: 200 });
});

test("a schema in which 100,000 properties change is rewritten whole", () => {
  const properties = Object.fromEntries(Array.from({ length: 100_000 }, (_, at) => [`p${at}`, true]));
  const [{ inputSchema }] = fromJson(
    legacyTools(toJson([{ name: "a", inputSchema: object(properties) }]), false),
  );
  assert.deepEqual(Object.values(inputSchema.properties), Array(100_000).fill({}));
});

test("an output schema with a keyword of another draft, or of the wrong type, is left out", () => {
  for (const slip of [
    { type: "int" },
    { type: ["string", "date"] },
    { type: "string", required: true },
    { type: "number", minimum: 0, exclusiveMinimum: true },
    { type: "string", maxLength: "5" },
    { type: "array", items: "string" },
    { enum: "a" },
    { anyOf: {} },
    { nullable: true },
    { id: "name" },
  ]) {
    const schema = object({ a: slip });
    assert.throws(() => new AjvJsonSchemaValidator().getValidator(schema), JSON.stringify(slip));
    assert.equal(listed(schema).outputSchema, undefined, JSON.stringify(slip));
  }
});

test("a property that is named like a keyword is no reason to leave a schema out", () => {
  const text = { type: ["string", "null"], nullable: true, default: { id: "a", type: "b" } };
  const schema = object({ id: text, type: text, required: text, format: text, minimum: text });
  assert.deepEqual(listed(schema).outputSchema, schema);
});

test("the client compiles what it is given, whatever value a keyword has", () => {
  const keyword = fc.constantFrom(
    ..."type required enum const anyOf allOf not if then items additionalItems contains properties patternProperties additionalProperties propertyNames dependencies $defs $ref $id pattern format minimum minLength uniqueItems nullable a".split(
      " ",
    ),
  );
  const { node } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom(null, true, 1, "a", "object", "#", [], {}),
      fc.array(tie("value"), { maxLength: 2 }),
      tie("node"),
    ),
    node: fc.dictionary(keyword, tie("value"), { minKeys: 1, maxKeys: 2 }),
  }));
  const compiles = (schema) => void listed(object({ a: schema }));
  fc.assert(fc.property(node, compiles), { seed: 7, numRuns: 100 });
});
