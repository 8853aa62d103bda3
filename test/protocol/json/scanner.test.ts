import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { byteStringOf, encode, fromJson, toJson } from "../../../src/protocol/json/bytes.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { elementsOf, MAX_CLIENT_DEPTH, Scanner } from "../../../src/protocol/json/scanner.ts";
import { pieceOf } from "../../../src/protocol/json/span.ts";

const seeded = { seed: 20260728, numRuns: 3000 };

function accepts(text, strict, asBytes = encode) {
  try {
    const scanner = new Scanner(asBytes(text), strict);
    scanner.value();
    scanner.finish();
    return true;
  } catch (error) {
    assert.equal(error.reason, "parse_error");
    return false;
  }
}

function parses(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

const longText = fc
  .array(fc.constantFrom("plain text ", '"', "\\", "\n", "é", "😀", "\u2028", "\u0001"), {
    maxLength: 120,
    size: "max",
  })
  .map((parts) => parts.join(""));
const value = fc.oneof(fc.jsonValue({ stringUnit: "grapheme" }), longText, fc.dictionary(longText, longText));
const valid = fc
  .tuple(value, fc.constantFrom("", " ", "\t", "\r\n"))
  .map(([v, gap]) => JSON.stringify(v, null, gap));
const TOKENS = [...'{}[],:"\\-+.0159eEu \n\u0000\u00a0', "true", "null", "fals", "\\u12", '"a":', "NaN"];
const damaged = fc
  .tuple(valid, fc.nat(), fc.nat(2), fc.constantFrom("", ...TOKENS))
  .map(
    ([text, at, cut, token]) =>
      text.slice(0, at % text.length) + token + text.slice((at % text.length) + cut),
  );
const soup = fc.array(fc.constantFrom(...TOKENS), { maxLength: 8 }).map((tokens) => tokens.join(""));

test("a strict scanner accepts exactly what JSON.parse accepts", () => {
  const agrees = (text) => assert.equal(accepts(text, true), parses(text));
  fc.assert(fc.property(fc.oneof(valid, damaged, soup), agrees), { ...seeded, numRuns: 10_000 });
});

test("a strict scanner judges every byte and every escape of a long string, wherever in a word it falls", () => {
  const bytes = Array.from({ length: 256 }, (_, byte) => String.fromCharCode(byte));
  const asWire = (text) => Buffer.from(text, "latin1");
  for (const pattern of ["_", "\\_", "\\u_000", "\\u000_", "\xa2_\x9f"]) {
    for (let before = 60; before < 64; before++) {
      for (const byte of bytes) {
        const text = `"${"a".repeat(before)}${pattern.replace("_", () => byte)} and more"`;
        assert.equal(accepts(text, true, asWire), parses(text), text);
      }
    }
  }
});

test("a lenient scanner accepts all valid JSON, and only ever throws a parse error", () => {
  const agrees = (text) => assert.ok(accepts(text, false) || !parses(text));
  fc.assert(fc.property(fc.oneof(valid, damaged, soup), agrees), seeded);
});

test("JSON that is cut at any byte is refused, unless JSON.parse takes it too", () => {
  const everyCut = (text) => {
    for (let end = 0; end < text.length; end++) {
      const piece = text.slice(0, end);
      for (const strict of [true, false]) assert.equal(accepts(piece, strict), parses(piece), piece);
    }
  };
  fc.assert(fc.property(valid, everyCut), { ...seeded, numRuns: 60 });
});

test("a buffer is judged as the same bytes in a string are, also when it is cut short", () => {
  const agrees = (text, at) => {
    for (const piece of [text, text.slice(0, at % (text.length + 1))]) {
      for (const strict of [true, false])
        assert.equal(accepts(piece, strict, Buffer.from), accepts(piece, strict), piece);
    }
  };
  fc.assert(fc.property(fc.oneof(valid, damaged, soup), fc.nat(), agrees), seeded);
});

test("a long member of a buffer is spliced around without a copy, and reads as it would from a string", () => {
  const long = JSON.stringify('é "q" \\'.repeat(20_000));
  for (const text of [`{"a":${long},"_meta":{"k":1}}`, `{"_meta":{"k":1},"a":${long},"z":[ 1.10 ]}`]) {
    const buffer = Buffer.from(text);
    const splice = (fields) => fields.with({ b: "2" }).withMeta({ k: undefined, x: "true" });
    const fields = splice(Fields.read(new Scanner(buffer, false)));
    const expected = splice(Fields.parse(encode(text))).json;
    assert.equal(fields.byteLength, expected.length);
    const pieces = fields.stretches.map(pieceOf);
    assert.equal(pieces.filter((piece) => piece.buffer === buffer.buffer).length, 1);
    assert.equal(pieces.map(byteStringOf).join(""), expected);
    assert.equal(fields.string("a"), JSON.parse(long));
    assert.equal(fields.json, expected);
  }
});

test("the elements of an array are those that JSON.parse finds", () => {
  const agrees = (items) => {
    const text = JSON.stringify(items, null, 1);
    assert.deepEqual(elementsOf(encode(text)).map(fromJson), JSON.parse(text));
  };
  fc.assert(fc.property(fc.array(value), agrees), { ...seeded, numRuns: 300 });
});

test("splicing gives what changing the parsed object gives", () => {
  const key = fc.oneof(fc.constantFrom("_meta", "params", "a", 'q"', "é"), fc.string());
  const object = fc.dictionary(key, fc.oneof(value, fc.dictionary(key, value)));
  const agrees = (before, changes) => {
    const expected = new Map(Object.entries(JSON.parse(JSON.stringify(before))));
    const spliced = Object.create(null);
    for (const [name, change] of changes) {
      spliced[name] = change === undefined ? undefined : toJson(change);
      if (change === undefined) expected.delete(name);
      else expected.set(name, JSON.parse(JSON.stringify(change)));
    }
    const fields = Fields.parse(encode(JSON.stringify(before, null, 1))).with(spliced);
    assert.deepEqual(fromJson(fields.json), Object.fromEntries(expected));
    assert.deepEqual(fields.keys().toSorted(), [...expected.keys()].sort());
    for (const [name, item] of expected) assert.deepEqual(fields.value(name), item);
  };
  const changes = fc.array(fc.tuple(key, fc.option(value, { nil: undefined })), { maxLength: 4 });
  fc.assert(fc.property(object, changes, agrees), { ...seeded, numRuns: 500 });
});

test("splicing leaves the other members' bytes and order alone", () => {
  const fields = Fields.parse('{"z":9007199254740993,"2":1.10,"_meta":{"k":[ 1e3 ]},"a":"\\u00e9"}');
  assert.equal(
    fields.with({ b: "1" }).withMeta({ x: "true" }).json,
    '{"z":9007199254740993,"2":1.10,"_meta":{"k":[ 1e3 ],"x":true},"a":"\\u00e9","b":1}',
  );
});

test("an escaped key is the key that it stands for", () => {
  assert.equal(Fields.parse('{"n\\u0061me":"x"}').string("name"), "x");
  assert.throws(() => Fields.parse('{"name":1,"n\\u0061me":2}', true), /"name" is repeated/);
});

test("a client's nesting is limited, and a server's goes far deeper", () => {
  const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);
  assert.ok(accepts(nested(MAX_CLIENT_DEPTH), true));
  assert.throws(() => new Scanner(nested(MAX_CLIENT_DEPTH + 1), true).value(), /more than 512 levels/);
  assert.ok(accepts(nested(50_000), false));
});

test("a string of millions of escapes is scanned without overflowing a stack", () => {
  assert.ok(accepts(JSON.stringify('a"\n'.repeat(2_000_000)), true));
});

test("of a server's repeated key the last one counts, and a change replaces them all", () => {
  const fields = Fields.parse('{"a":1,"b":2,"a":3}');
  assert.deepEqual([fields.number("a"), fields.keys()], [3, ["a", "b"]]);
  assert.deepEqual(
    [fields.with({ a: "4" }).json, fields.with({ a: undefined }).json],
    ['{"a":4,"b":2}', '{"b":2}'],
  );
});

test("a repeated key is found among many", () => {
  const members = Array.from({ length: 100 }, (_, at) => `"k${at}":0`);
  assert.throws(() => Fields.parse(`{${members},"k3":1}`, true), /"k3" is repeated/);
});

test("mapping changes or removes each member, and keeps the bytes before the first change", () => {
  const fields = Fields.parse('{ "a" : 1.10, "b": 2, "c": 3, "d": [ 4 ] }');
  const change = (value, key) => (key === "b" ? undefined : key === "c" ? "true" : value);
  assert.equal(fields.map(change).json, '{ "a" : 1.10,"c":true,"d":[ 4 ]}');
  assert.equal(fields.map(() => undefined).json, "{}");
  assert.equal(
    fields.map((value) => value),
    fields,
  );
});
