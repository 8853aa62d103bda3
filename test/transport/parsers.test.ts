// Made-up input for what takes a peer's bytes apart, against a plain reading of each format.

import assert from "node:assert/strict";
import { EventEmitter } from "node:events";
import { test } from "node:test";
import { brotliCompressSync, deflateRawSync, deflateSync, gzipSync } from "node:zlib";
import fc from "fast-check";
import { byteStringOf, encode, LARGE_BYTES } from "../../src/protocol/json/bytes.ts";
import { formatMessage, formatPieces, parseMessage } from "../../src/protocol/message.ts";
import { Cookies } from "../../src/transport/cookies.ts";
import { Decoder } from "../../src/transport/http-client/decoding.ts";
import { EventReader } from "../../src/transport/http-client/event-reader.ts";
import { recoverId } from "../../src/transport/recover-id.ts";
import { delayMs } from "../../src/transport/remote.ts";
import { wellFormed } from "../../src/transport/server-inbox.ts";
import { readLines } from "../../src/transport/stdio/lines.ts";

const check = (property, numRuns) => fc.assert(property, { seed: 20260728, numRuns });
const cuts = fc.array(fc.nat(), { maxLength: 8 });
const joined = (...words) => fc.array(fc.constantFrom(...words), { size: "+1" }).map((all) => all.join(""));

function cut(bytes, places) {
  const ends = [...places.map((place) => place % (bytes.length + 1)), bytes.length].sort((a, b) => a - b);
  return ends.map((end, at) => bytes.slice(ends[at - 1] ?? 0, end)).filter(({ length }) => length > 0);
}

/** The steps of the HTML standard. An event over the limit is only noted, and its id may be lost with it. */
function eventsByTheStandard(stream, limit) {
  const expected = { events: [], lastEventId: undefined };
  let event = { data: [] };
  for (const line of stream.split(/\r\n|\r|\n/).slice(0, -1)) {
    const [, field, value] = /^([^:]*):? ?(.*)$/s.exec(line);
    if (field === "data") event.data.push(value);
    else if (field === "event") event.type = value;
    else if (field === "id" && !value.includes("\0")) event.id = value;
    if (line !== "") continue;
    const data = event.data.join("\n");
    if (event.id !== undefined) expected.lastEventId = event.id || undefined;
    if (data !== "")
      expected.events.push(data.length > limit ? "oversized" : [event.type || "message", data]);
    event = { data: [] };
  }
  return expected;
}

test("an event stream gives the events and the last id that the standard finds, wherever it is cut", () => {
  const field = fc.oneof(
    fc.constantFrom("", "", "", ": hi", ":", "retry: 5", "event: e", "event:", "other: 1", "data", "data:"),
    fc.nat(99).map((id) => `id: ${id}`),
    fc.constantFrom("id:7", "id", "id:", "id: a\0", "data: id: 1", "data:x", `data: ${"y".repeat(900)}`),
    fc.constant(`data: ${"z".repeat(5000)}\n`),
  );
  const agrees = (fields, lineEnd, places) => {
    const stream = `${[...fields, ""].join("\n")}\n`.replaceAll("\n", lineEnd);
    const seen = { events: [], lastEventId: undefined };
    const listener = {
      event: (data, type) => seen.events.push([type, data]),
      oversized: () => seen.events.push("oversized"),
    };
    const reader = new EventReader(3000, listener, seen);
    for (const chunk of cut(stream, places)) reader.feed(chunk);
    const { events, lastEventId } = eventsByTheStandard(stream, 3000);
    assert.deepEqual(seen.events, events);
    if (!events.includes("oversized")) assert.equal(seen.lastEventId, lastEventId);
  };
  check(fc.property(fc.array(field), fc.constantFrom("\n", "\r\n", "\r"), cuts, agrees), 2000);
});

test("lines are those of the whole input, and a long one is passed over, wherever the input is cut", () => {
  const limit = 2 * LARGE_BYTES;
  const words = ["\n", "\n", "\r\n", "{", " ", "\xef\xbb\xbf", "a\rb", "\xff", "x".repeat(LARGE_BYTES)];
  const agrees = (input, places) => {
    const [stream, seen] = [new EventEmitter(), []];
    readLines(stream, limit, {
      read: (line) => seen.push(byteStringOf(line)),
      oversized: () => seen.push("oversized"),
    });
    for (const chunk of cut(input, places)) stream.emit("data", Buffer.from(chunk, "latin1"));
    stream.emit("end");
    const expected = input
      .split("\n")
      .map((line) => (line.length > limit ? "oversized" : line.replace(/^\xef\xbb\xbf|\r$/g, "")));
    assert.ok(seen.join("\n") === expected.filter((line) => /[^ \r]/.test(line)).join("\n"));
  };
  check(fc.property(joined(...words), cuts, agrees), 150);
});

test("a large message is read from its buffer as from a string, whoever sent it and however it is damaged", () => {
  const padding = JSON.stringify('é "q"\n'.repeat(LARGE_BYTES / 8));
  const frames = fc.constantFrom(
    '{"jsonrpc":"2.0","id":1,"method":"m","params":{"arguments":[PAD,VALUE],"_meta":{"k":VALUE}}}',
    '{"params":{PAD:VALUE},\n"method":"m","jsonrpc":"2.0"}',
    '{"jsonrpc":"2.0","id":"a","method":"m","params":{"a":VALUE},"padding":PAD}',
    '{"result":{"a":VALUE,"b":PAD},"id":2,"jsonrpc":"2.0"}',
  );
  const damage = fc.constantFrom("", "", '"', "\\", "\x01", "}", ",", "\n");
  const verdict = (bytes, sender) => {
    const parsed = parseMessage(bytes, sender);
    if (parsed.kind === "invalid") return parsed.error.message;
    const written = formatPieces(parsed).map(byteStringOf).join("");
    assert.ok(written === formatMessage(parsed));
    return written;
  };
  const agrees = (frame, value, at, inserted, sender) => {
    const whole = encode(frame.replaceAll("VALUE", () => value).replace("PAD", () => padding));
    const text = whole.slice(0, at) + inserted + whole.slice(at);
    assert.ok(verdict(Buffer.from(text, "latin1"), sender) === verdict(text, sender));
  };
  const place = fc.integer({ min: -150, max: 150 });
  check(fc.property(frames, fc.json(), place, damage, fc.constantFrom("client", "server"), agrees), 200);
});

test("the id that is recovered from the ends of a message is its own, or none", () => {
  const id = fc.oneof(fc.integer(), fc.string());
  const payload = fc.record({
    id,
    text: fc.constant("x".repeat(3000)),
    last: fc.record({ a: fc.jsonValue(), id }),
  });
  const members = fc.tuple(id, payload).chain(([own, result]) =>
    fc.shuffledSubarray(
      [
        ["id", own],
        ["result", result],
        ["jsonrpc", "2.0"],
      ],
      { minLength: 2 },
    ),
  );
  const agrees = (entries, indent) => {
    const message = Object.fromEntries(entries);
    const seen = recoverId(encode(JSON.stringify(message, null, indent)));
    const whole = entries.length === 3;
    assert.deepEqual(seen, whole ? { kind: "response", id: JSON.stringify(message.id) } : undefined);
  };
  check(fc.property(members, fc.nat(1), agrees), 500);
});

test("bytes that are not UTF-8 are mended as a TextDecoder mends them", () => {
  const agrees = (bytes) => {
    const expected = encode(new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes));
    for (const piece of [Buffer.from(bytes), Buffer.from(bytes).toString("latin1")])
      assert.equal(byteStringOf(wellFormed(piece)), expected);
  };
  check(fc.property(fc.uint8Array(), agrees), 1000);
});

test("a body is decoded through any stack of encodings, and a damaged one ends or breaks", async () => {
  const CODINGS = [
    ["gzip", gzipSync],
    ["br", brotliCompressSync],
    ["deflate", deflateSync],
  ];
  const decoded = (header, chunks) =>
    new Promise((resolve) => {
      const parts = [];
      const decoder = Decoder.for(header, {
        data: (chunk) => parts.push(chunk),
        end: () => resolve(Buffer.concat(parts).toString()),
        broken: () => resolve("broken"),
      });
      for (const chunk of chunks) decoder.write(chunk);
      decoder.end();
    });
  const agrees = async (text, inner, outer, places, at) => {
    const codings = [...inner, outer];
    const header = codings.map(([name]) => name).join(", ");
    const body = codings.reduce((bytes, [, compress]) => compress(bytes), Buffer.from(text));
    assert.equal(await decoded(header, cut(body, places)), text);
    body[at % body.length] ^= 0x55;
    assert.equal(typeof (await decoded(header, cut(body, places))), "string");
  };
  const inner = fc.array(fc.constantFrom(...CODINGS), { maxLength: 4 });
  const outer = fc.constantFrom(...CODINGS, ["deflate", deflateRawSync]);
  await check(fc.asyncProperty(fc.string({ size: "+1" }), inner, outer, cuts, fc.nat(), agrees), 60);
});

test("whatever a server sets as a cookie, the header that goes back can be sent, and survives a restart", () => {
  const url = new URL("https://mcp.example.test/api/mcp");
  const words = [
    "a",
    "__proto__",
    "=",
    "=",
    ";",
    " ",
    "\t",
    '"',
    "\xe9",

    ",",
    "; Path=/",
    "; Domain=",
  ];
  const agrees = (headers) => {
    const cookies = new Cookies();
    cookies.store(url, headers);
    const sent = cookies.header(url, undefined);
    assert.match(sent ?? "", /^[\t\x20-\x7e\x80-\xff]*$/);
    assert.equal(new Cookies(JSON.parse(JSON.stringify(cookies))).header(url, undefined), sent);
  };
  check(
    fc.property(fc.array(joined(...words, "; Max-Age=", "99", "-1", "; Expires="), { maxLength: 4 }), agrees),
    300,
  );
});

test("any Retry-After is no delay, or one that can be written into a header again", () => {
  const header = fc.oneof(
    fc.string(),
    fc.double().map(String),
    fc.date({ noInvalidDate: true }).map((date) => date.toUTCString()),
  );
  const agrees = (text) => assert.match(String(Math.ceil((delayMs(text) ?? 0) / 1000)), /^\d+$/);
  check(fc.property(header, agrees), 1000);
});
