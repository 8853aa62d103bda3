import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { encode, fromJson } from "../../src/protocol/json/bytes.ts";
import { formatMessage, formatPieces, MAX_BATCH, parseMessage } from "../../src/protocol/message.ts";

const request = (members) => `{"jsonrpc":"2.0","id":7,"method":"m",${members}}`;

test("ids go back as they were sent", () => {
  for (const id of ["0", "1", '"1"', "9007199254740993", "-5", '"\\u00e9"']) {
    const text = `{"jsonrpc":"2.0","id":${id},"method":"m"}`;
    assert.equal(formatMessage(parseMessage(text, "client")), text);
  }
});

test("line breaks between tokens are removed, and escaped ones stay", () => {
  const parsed = parseMessage(request('"params":{\r\n"arguments":{\n"a":"x\\ny"\n}}'), "client");
  assert.equal(formatMessage(parsed), request('"params":{"arguments":{"a":"x\\ny"}}'));
});

for (const [fault, text, id, message] of [
  ["broken JSON", request('"params":{"a":[1,]}'), "null", /Invalid JSON: .* byte 54/],
  ["a raw line break in a string", request('"params":{"a":"x\ny"}'), "null", /Invalid JSON/],
  ["trailing text", `${request('"params":{}')} x`, "null", /Invalid JSON/],
  ["a bare value", "42", "null", /must be a JSON object/],
  ["no version", '{"id":7,"method":"m"}', "7", /"jsonrpc" must be/],
  ["a null id", '{"jsonrpc":"2.0","id":null,"method":"m"}', "null", /"id" must be/],
  ["a fractional id", '{"jsonrpc":"2.0","id":1.5,"method":"m"}', "null", /"id" must be/],
  ["a method that is no string", '{"jsonrpc":"2.0","id":7,"method":1}', "7", /"method" must be/],
  ["positional params", request('"params":[1]'), "7", /"params" must be an object/],
  ["a _meta that is no object", request('"params":{"_meta":1}'), "7", /"_meta" must be an object/],
  ["a fractional progress token", request('"params":{"_meta":{"progressToken":1.5}}'), "7", /progressToken/],
  ["a repeated method", request('"method":"n"'), "null", /"method" is repeated/],
  ["a repeated name", request('"params":{"name":"a","name":"b"}'), "null", /"name" is repeated/],
  ["an empty batch", "[]", "null", /must not be empty/],
  ["too long a batch", `[${Array(MAX_BATCH + 1).fill(request('"params":{}'))}]`, "null", /1000 messages/],
]) {
  test(`a client's message with ${fault} is refused by name`, () => {
    const parsed = parseMessage(text, "client");
    assert.deepEqual([parsed.kind, parsed.id], ["invalid", id]);
    assert.match(parsed.error.message, message);
  });
}

test("a repeated key inside the arguments is the server's business", () => {
  assert.equal(parseMessage(request('"params":{"arguments":{"a":1,"a":2}}'), "client").kind, "request");
});

test("any bytes give a verdict, and whatever is accepted is written back as one line of JSON", () => {
  const pieces = [
    "{",
    "}",
    "[",
    "]",
    ",",
    "\n",
    '"jsonrpc":"2.0",',
    '"id":1',
    '"method":"é"',
    '"params":',
    '"result":',
    '"_meta":',
    "{}",
  ];
  const member = fc.dictionary(fc.constantFrom("id", "method", "params", "result", "error"), fc.jsonValue());
  const text = fc.oneof(
    fc.array(fc.constantFrom(...pieces)).map((parts) => parts.join("")),
    member.map((members) => JSON.stringify({ jsonrpc: "2.0", ...members }, null, 1)),
    fc.string({ unit: "binary" }),
  );
  const holds = (sent, sender) => {
    const parsed = parseMessage(encode(sent), sender);
    if (parsed.kind === "invalid") return assert.notEqual(parsed.error.reason, "internal");
    for (const message of parsed.kind === "batch" ? parsed.items : [parsed]) {
      if (message.kind === "invalid") continue;
      assert.doesNotMatch(formatMessage(message), /[\r\n]/);
      assert.equal(fromJson(formatMessage(message)).jsonrpc, "2.0");
    }
  };
  fc.assert(fc.property(text, fc.constantFrom("client", "server"), holds), { seed: 7, numRuns: 5000 });
});

test("a large message in pieces is the same bytes", () => {
  const parsed = parseMessage(`{"id":1,"result":{ "text" : "${"x".repeat(100_000)}", "b":2 }}`, "server");
  const changed = { ...parsed, reply: { result: parsed.reply.result.with({ b: undefined, c: "3" }) } };
  for (const message of [parsed, changed])
    assert.equal(formatPieces(message).join(""), formatMessage(message));
  assert.deepEqual(Object.keys(fromJson(formatMessage(changed)).result), ["text", "c"]);
});

test("every message of a batch is read, whatever the others hold", () => {
  const error = '{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"m"}}';
  const { items } = parseMessage(
    `[${error},${" ".repeat(2000)}${request('"params":{"a":1}')},7,${error}]`,
    "client",
  );
  assert.deepEqual(
    items.map(({ kind }) => kind),
    ["response", "request", "invalid", "response"],
  );
  assert.equal(items[1].params.json, '{"a":1}');
});
