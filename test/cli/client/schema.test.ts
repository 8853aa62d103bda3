import assert from "node:assert/strict";
import { test } from "node:test";
import { argumentsFor } from "../../../src/cli/client/schema.ts";
import { decode } from "../../../src/protocol/json/bytes.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";

const $defs = { Size: { enum: [1, 2] }, Loop: { anyOf: [{ $ref: "#/$defs/Loop" }, { type: "string" }] } };
const toolWith = (inputSchema) => Fields.of({ name: "tool", inputSchema: { $defs, ...inputSchema } });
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

test("an unlisted argument is passed on, unless it looks misspelt or the schema forbids it", () => {
  const properties = { message: { type: "string" } };
  const given = (key, more = {}) =>
    argumentsFor(toolWith({ properties, ...more }), Fields.EMPTY, new Map([[key, ["1"]]])).json;
  assert.equal(given("other"), '{"other":1}');
  assert.equal(given("__proto__"), '{"__proto__":1}');
  assert.throws(() => given("mesage"), /no argument "mesage"\. Did you mean "message"\?/);
  assert.throws(() => given("other", { additionalProperties: false }), /no argument "other"\.\n/);
});
