import assert from "node:assert/strict";
import { EventEmitter } from "node:events";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import fc from "fast-check";
import { encode } from "../../src/protocol/json/bytes.ts";
import { EventReader, Reconnection } from "../../src/transport/http-client/event-reader.ts";
import { Outbox } from "../../src/transport/outbox.ts";
import { recoverId } from "../../src/transport/recover-id.ts";
import { lineSink, readLines } from "../../src/transport/stdio/lines.ts";

/** The bytes cut in two at every place, and cut at all places at once. */
function* splits(bytes) {
  for (let at = 1; at < bytes.length; at++) yield [bytes.slice(0, at), bytes.slice(at)];
  yield [...bytes];
}

function linesOf(chunks, limit) {
  const input = new EventEmitter();
  const seen = [];
  readLines(input, limit, {
    read: (line) => seen.push(line),
    oversized: (head, tail) => seen.push(recoverId(head, tail)),
  });
  for (const chunk of chunks) input.emit("data", Buffer.from(chunk, "latin1"));
  input.emit("end");
  return seen;
}

function eventsOf(chunks, limit) {
  const seen = [];
  const cursor = {};
  const listener = {
    event: (data, type) => seen.push([type, data]),
    oversized: (head, tail) => seen.push(recoverId(head, tail)),
  };
  const reader = new EventReader(limit, listener, cursor);
  for (const chunk of chunks) reader.feed(chunk);
  return { seen, cursor };
}

const LONG = `{"result":{"id":1,"text":"${"x".repeat(3000)}"},"jsonrpc":"2.0","id":27}`;

test("lines arrive intact wherever the input is split", () => {
  const input = encode('\ufeff{"a":"é\u2028😀"}\r\n\n \t\r\n42\n{"last":1}');
  for (const chunks of splits(input)) {
    assert.deepEqual(linesOf(chunks, 100), [encode('{"a":"é\u2028😀"}'), "42", '{"last":1}']);
  }
});

test("a line over the limit gives its id, and spares its neighbours, wherever the input is split", () => {
  for (const chunks of splits(`{}\n${LONG}\r\n[]\n`)) {
    assert.deepEqual(linesOf(chunks, 100), ["{}", { kind: "response", id: "27" }, "[]"]);
  }
});

test("a line of exactly the limit is read", () => {
  assert.deepEqual(linesOf(["1234\n12345\n"], 4), ["1234", undefined]);
});

test("events with CRLF, comments, priming, several data lines and retry survive any split", () => {
  const input = encode(
    ": hi\r\nid: 1\r\nretry: 70\r\ndata:\r\n\r\nevent: e\ndata: é\ndata: b\nid: 2\n\ndata: c\n\n",
  );
  for (const chunks of splits(input)) {
    assert.deepEqual(eventsOf(chunks, 100), {
      seen: [
        ["e", encode("é\nb")],
        ["message", "c"],
      ],
      cursor: { lastEventId: "2", retryMs: 70 },
    });
  }
});

test("an id without data is where the stream resumes, wherever the input is split", () => {
  for (const [input, lastEventId] of [
    ["id: 1\n\n", "1"],
    ["id: 1\ndata: a\n\nid: 2\r\nretry: 5\r\n\r\ndata: b\n\n: hi\n\n", "2"],
    ["id: 1\n\nid: 2\ndata: a\n\n: hi\n\n", "2"],
    ["id: 1\n\nid: 2\n", "1"],
  ]) {
    for (const chunks of splits(input))
      assert.equal(eventsOf(chunks, 100).cursor.lastEventId, lastEventId, input);
  }
});

test("an event over the limit gives its id, and spares its neighbours, wherever the input is split", () => {
  for (const end of ["\n\n", "\r\n\r\n"]) {
    for (const chunks of splits(`data: a${end}data: ${LONG}${end}data: b${end}`)) {
      const expected = [["message", "a"], { kind: "response", id: "27" }, ["message", "b"]];
      assert.deepEqual(eventsOf(chunks, 100).seen, expected);
    }
  }
});

test("keep-alive comments do not count against the next event", () => {
  for (let comments = 0; comments < 300; comments++) {
    const chunks = [
      ...Array(comments).fill(": keep-alive\n\n"),
      "data: the first half",
      " and the second\n\n",
    ];
    assert.deepEqual(eventsOf(chunks, 100).seen, [["message", "the first half and the second"]]);
  }
});

test("recoverId finds the id at either end, and takes nothing else for one", () => {
  const cases = [
    ['{"jsonrpc":"2.0","id":7,"result":{"a', { kind: "response", id: "7" }],
    ['{"jsonrpc": "2.0", "error": {?}, "id": "a\\"b" }', { kind: "response", id: '"a\\"b"' }],
    ['{"method":"m","params":{?},"id":3,"jsonrpc":"2.0"}', { kind: "request", id: "3" }],
    ['{"jsonrpc":"2.0","method":"m","params":{?,"id":3}}', undefined],
    ['{"jsonrpc":"2.0","result":{},"id":12', undefined],
    ['{"level":50,"id":7,"error":"a log line"}', undefined],
    ['sending {"jsonrpc":"2.0","id":7,"result":{}}', undefined],
  ];
  for (const [text, expected] of cases) assert.deepEqual(recoverId(text), expected, text);
});

function outboxWithWrites() {
  const writes = [];
  const outbox = new Outbox(1024);
  const write = (bytes, _encoding, done) => {
    writes.push(bytes);
    process.nextTick(done);
  };
  outbox.connect(lineSink({ write }));
  return { outbox, writes };
}

test("the messages of one turn of the event loop leave in one write", async () => {
  const { outbox, writes } = outboxWithWrites();
  await nextTurn();
  for (const bytes of ["a", "b", "c"]) {
    outbox.push([bytes]);
    await new Promise(process.nextTick);
  }
  await outbox.drained();
  assert.deepEqual(writes, ["a\nb\nc\n"]);
});

test("messages of any sizes, in any pieces, are written whole and in order", async () => {
  const size = fc.oneof(fc.integer({ min: 1, max: 600_000 }), fc.constantFrom(1, 2 ** 17, 2 ** 18, 2 ** 19));
  const pieces = fc.array(size, { minLength: 1, maxLength: 3 });
  const property = fc.asyncProperty(fc.array(pieces, { minLength: 1, maxLength: 6 }), async (sizes) => {
    const { outbox, writes } = outboxWithWrites();
    const messages = sizes.map((lengths, index) =>
      lengths.map((length, at) => String(index + at).repeat(length)),
    );
    for (const message of messages) outbox.push(message);
    await outbox.drained();
    assert.ok(writes.join("") === messages.map((message) => `${message.join("")}\n`).join(""));
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test("reconnection backs off, starts afresh after progress, and never comes before retry", () => {
  const stream = new Reconnection();
  assert.deepEqual([stream.ended(0), stream.ended(0), stream.ended(0)], [200, 400, 800]);
  stream.lastEventId = "1";
  assert.equal(stream.ended(0), 100);
  stream.opened(0);
  assert.equal(stream.ended(60_000), 100);
  stream.retryMs = 500;
  assert.equal(stream.ended(60_000), 500);
  for (let n = 0; n < 2000; n++) stream.ended(60_000);
  assert.equal(stream.ended(60_000), 30_000);
});
