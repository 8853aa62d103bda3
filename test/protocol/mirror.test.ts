import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { Fields } from "../../src/protocol/json/fields.ts";
import {
  checkParamHeaders,
  decodeHeader,
  encodeHeader,
  mirroredParams,
  paramHeaders,
} from "../../src/protocol/mirror.ts";

const seeded = { seed: 2243, numRuns: 2000 };
const annotated = (type, name) => ({ type, "x-mcp-header": name });
const mirrored = mirroredParams({
  properties: {
    region: annotated("string", "Region"),
    page: { properties: { size: annotated("integer", "Size") } },
  },
});
const call = (args) => Fields.parse(`{"arguments":${args}}`);

test("any text crosses a header unchanged, as visible ASCII", () => {
  const text = fc.oneof(
    fc.string({ unit: "binary" }),
    fc.string().map((inner) => `=?base64?${inner}?=`),
  );
  const holds = (value) => {
    assert.match(encodeHeader(value), /^[ -~]*$/);
    assert.equal(encodeHeader(value), encodeHeader(value).trim());
    assert.equal(decodeHeader(encodeHeader(value)), value);
  };
  fc.assert(fc.property(text, holds), seeded);
});

test("malformed base64 and raw non-ASCII are no value", () => {
  for (const header of ["=?base64?SGVsbG8?=", "=?base64?SGV!bG8=?=", "=?base64?/w==?=", "é"]) {
    assert.equal(decodeHeader(header), undefined);
  }
});

test("headers are made for the arguments that are there and not null", () => {
  assert.deepEqual(paramHeaders(mirrored, call('{"region":null,"page":{"size":42}}')), {
    "mcp-param-size": "42",
  });
});

test("integers are compared as numbers", () => {
  checkParamHeaders(mirrored, call('{"page":{"size":42.0}}'), { "mcp-param-size": "42" });
  assert.throws(
    () => checkParamHeaders(mirrored, call('{"page":{"size":42}}'), { "mcp-param-size": "0x2a" }),
    /does not match/,
  );
});

test("a missing header, a surplus one and a repeated argument are refused", () => {
  assert.throws(() => checkParamHeaders(mirrored, call('{"region":"a"}'), {}), /mcp-param-region is missing/);
  assert.throws(() => checkParamHeaders(mirrored, call("{}"), { "mcp-param-region": "a" }), /does not match/);
  assert.throws(
    () => checkParamHeaders(mirrored, call('{"region":"b","region":"a"}'), { "mcp-param-region": "a" }),
    /repeated/,
  );
});

test("annotations that the specification forbids are named", () => {
  for (const [properties, fault] of [
    [{ a: annotated("number", "A") }, /string, integer or boolean/],
    [{ a: annotated("string", "A B") }, /no header name/],
    [{ a: annotated("string", "A"), b: annotated("string", "a") }, /used twice/],
    [{ a: { items: annotated("string", "A") } }, /reached through/],
  ]) {
    assert.match(mirroredParams({ properties }).fault, fault);
  }
});

test("a property or an example that is merely called x-mcp-header is no annotation", () => {
  const properties = { "x-mcp-header": { type: "string" }, a: { default: { "x-mcp-header": 1 } } };
  assert.deepEqual(mirroredParams({ properties }), []);
});

test("the walk over any schema ends in a verdict", () => {
  const key = fc.constantFrom("properties", "x-mcp-header", "type", "items", "$ref");
  const holds = (schema) => {
    const verdict = mirroredParams(schema);
    assert.ok(Array.isArray(verdict) || typeof verdict.fault === "string");
  };
  fc.assert(fc.property(fc.anything({ key }), holds), seeded);
  assert.match(mirroredParams({ allOf: Array(200_000).fill({}) }).fault, /too large/);
});

test("up to 128 arguments are mirrored, up to 32 levels deep", () => {
  const wide = (count) => ({
    properties: Object.fromEntries(
      Array.from({ length: count }, (_, at) => [at, annotated("string", `H${at}`)]),
    ),
  });
  const deep = (levels) =>
    JSON.parse(
      `${'{"properties":{"a":'.repeat(levels)}{"type":"string","x-mcp-header":"A"}${"}}".repeat(levels)}`,
    );
  assert.equal(mirroredParams(wide(128)).length, 128);
  assert.match(mirroredParams(wide(129)).fault, /over 128/);
  assert.equal(mirroredParams(deep(32))[0].path.length, 32);
  for (const levels of [33, 30_000]) assert.match(mirroredParams(deep(levels)).fault, /32 deep at most/);
});
