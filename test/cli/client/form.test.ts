import assert from "node:assert/strict";
import { test } from "node:test";
import { faultsIn, fieldsOf } from "../../../src/cli/client/form.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";

const properties = {
  name: { type: "string", maxLength: 3 },
  age: { type: "integer", minimum: 1 },
  colour: { type: "string", oneOf: [{ const: "red", title: "Red" }] },
  pets: { type: "array", maxItems: 1, items: { enum: ["cat", "dog"] } },
};
const fields = fieldsOf(Fields.of({ requestedSchema: { properties, required: ["name"] } }));
const faults = (content) => faultsIn(fields, Fields.of(content));

test("an answer at the limits of its form has no fault", () => {
  assert.deepEqual(faults({ name: "Zoë", age: 1, colour: "red", pets: ["dog"] }), []);
});

test("each fault of an answer is named", () => {
  assert.deepEqual(faults({ nme: "Ada", age: "1", colour: "Red", pets: ["cat", "dog"] }), [
    'The form has no field "nme". Did you mean "name"?',
    '"name" is required.',
    '"age" must be of the type integer.',
    '"colour" must be one of red.',
    '"pets" must be at most 1 of the choices.',
  ]);
  assert.deepEqual(faults({ name: "Adam", age: 0 }), [
    '"name" must be at most 3 characters.',
    '"age" must be at least 1.',
  ]);
});
