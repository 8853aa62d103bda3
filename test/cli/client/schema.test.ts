import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { faultsIn, fieldsOf } from "../../../src/cli/client/form.ts";
import { resultText } from "../../../src/cli/client/result.ts";
import { argumentsFor } from "../../../src/cli/client/schema.ts";
import { decode } from "../../../src/protocol/json/bytes.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";

const $defs = {
  "a/b c": { type: "string" },
  Size: { enum: [1, 2] },
  Loop: { anyOf: [{ $ref: "#/$defs/Loop" }, { type: "string" }] },
};
const toolWith = (inputSchema) =>
  Fields.of({ name: "tool", inputSchema: { type: "object", $defs, ...inputSchema } });
const typed = (schema, ...texts) =>
  decode(
    argumentsFor(toolWith({ properties: { a: schema } }), Fields.EMPTY, new Map([["a", texts]])).get("a"),
  );

test("a value is typed by its schema, and a number keeps its digits", () => {
  const nullable = { anyOf: [{ type: "string" }, { type: "null" }] };
  for (const [schema, texts, json] of [
    [{ type: "string" }, ["007"], '"007"'],
    [{ type: "string" }, ["true"], '"true"'],
    [{ type: "string" }, ['"é"'], '"\\"é\\""'],
    [{ type: "string" }, [""], '""'],
    [{ type: "integer" }, ["9007199254740993"], "9007199254740993"],
    [{ type: "number" }, ["1.10"], "1.10"],
    [{ type: "boolean" }, ["false"], "false"],
    [{ type: "object" }, ['{"b":\n1}'], '{"b": 1}'],
    [{ type: ["string", "number"] }, ["5"], "5"],
    [nullable, ["5"], '"5"'],
    [nullable, ["null"], "null"],
    [{ $ref: "#/$defs/Size" }, ["2"], "2"],
    [{ $ref: "#/$defs/Loop" }, ["2"], '"2"'],
    [{ $ref: "#/$defs/Loop/anyOf/1" }, ["2"], '"2"'],
    [{ $ref: "#/$defs/a~1b%20c" }, ["2"], '"2"'],
    [{ $ref: "#anchor" }, ["two"], '"two"'],
    [{ enum: ["1", "2"] }, ["2"], '"2"'],
    [{}, ["5"], "5"],
    [{}, ["five"], '"five"'],
    [{ type: "array", items: { type: "string" } }, ["1"], '["1"]'],
    [{ type: "array", items: { type: "number" } }, ["1", "2"], "[1,2]"],
    [{ type: "array", items: { type: "number" } }, ["[1,2]"], "[1,2]"],
  ])
    assert.equal(typed(schema, ...texts), json, JSON.stringify([schema, texts]));
});

test("a value of another type is refused, and so is a repeat of what is no list", () => {
  assert.throws(() => typed({ type: "integer" }, "1.5"), /"a" must be of the type integer/);
  assert.throws(() => typed({ type: "boolean" }, "yes"), /"a" must be of the type boolean/);
  assert.throws(() => typed({ type: "array", items: { type: "number" } }, "1", "x"), /type number\[\]/);
  assert.throws(() => typed({ type: "string" }, "x", "y"), /"a" is given more than once/);
});

test("a schema with endless references is read as far as its first hundred forms", () => {
  const anyOf = Array.from({ length: 5000 }, () => ({ $ref: "#/properties/a" }));
  assert.equal(typed({ anyOf: [{ type: "string" }, ...anyOf] }, "2"), '"2"');
});

test("an unlisted argument is passed on, unless it looks misspelt or the schema forbids it", () => {
  const properties = { message: { type: "string" } };
  const given = (key, more = {}) =>
    argumentsFor(toolWith({ properties, ...more }), Fields.EMPTY, new Map([[key, ["1"]]])).json;
  assert.equal(given("other"), '{"other":1}');
  assert.equal(given("__proto__"), '{"__proto__":1}');
  assert.throws(() => given("mesage"), /no argument "mesage"\. Did you mean "message"\?/);
  assert.throws(() => given("other", { additionalProperties: false }), /no argument "other"\.\n/);
});

const RUNS = { seed: 1, numRuns: 200 };

test("any value that is typed as its schema says arrives as that value", () => {
  const typeOf = (value) => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value);
  fc.assert(
    fc.property(fc.jsonValue({ stringUnit: "grapheme" }), (value) => {
      const text = typeof value === "string" ? value : JSON.stringify(value, undefined, 1);
      assert.equal(JSON.stringify(JSON.parse(typed({ type: typeOf(value) }, text))), JSON.stringify(value));
    }),
    RUNS,
  );
});

test("whatever a server gives as a schema or a result, it is read or a fault is named", () => {
  const keys = fc.constantFrom(
    ..."a type properties required items enum enumNames const title anyOf oneOf allOf $ref minimum maxLength content resource text data".split(
      " ",
    ),
  );
  const leaves = [
    null,
    true,
    1,
    "a",
    "array",
    "string",
    "#",
    "#/properties/a",
    "#/anyOf/0",
    "#/%",
    "#/enum/length",
  ];
  const { value } = fc.letrec((again) => ({
    value: fc.oneof(
      { maxDepth: 4 },
      fc.constantFrom(...leaves),
      fc.array(again("value"), { maxLength: 3 }),
      fc.dictionary(keys, again("value"), { maxKeys: 4 }),
    ),
  }));
  const texts = fc.array(fc.oneof(fc.json(), fc.string()), { minLength: 1, maxLength: 2 });
  fc.assert(
    fc.property(fc.dictionary(keys, value), value, texts, (root, a, texts) => {
      const schema = { ...root, properties: { a } };
      resultText(Fields.of(root));
      faultsIn(fieldsOf(Fields.of({ requestedSchema: schema })), Fields.of({ a }));
      try {
        JSON.parse(decode(argumentsFor(toolWith(schema), Fields.EMPTY, new Map([["a", texts]])).json));
      } catch (error) {
        assert.equal(error.reason, "invalid_params", error.stack);
      }
    }),
    RUNS,
  );
});
