import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { BridgeError } from "../../src/protocol/errors.ts";
import { Fields } from "../../src/protocol/json/fields.ts";
import { formatMessage, parseMessage } from "../../src/protocol/message.ts";
import { Meta } from "../../src/protocol/meta.ts";
import { record } from "./rig.ts";

/** A peer whose other side is the test. */
function wired(answer) {
  const wire = { sent: [], closes: 0, receiver: null };
  const channel = {
    kind: "stdio",
    start: (receiver) => Object.assign(wire, { receiver }),
    send: (message) => wire.sent.push(JSON.parse(formatMessage(message))),
    close: async () => void wire.closes++,
  };
  const receive = (message, related) =>
    wire.receiver.message(parseMessage(JSON.stringify(message), "server"), related);
  return { ...record(channel, answer), wire, receive };
}

const cancelled = (requestId) => ({
  jsonrpc: "2.0",
  method: "notifications/cancelled",
  params: { requestId },
});

test("replies find their requests in any order, and strays and repeats are dropped", async () => {
  const { call, receive } = wired();
  const replies = Promise.all([call("a"), call("b")]);
  for (const [id, n] of [
    [9, 0],
    ["1x", 0],
    [2, 2],
    [2, 0],
    [1, 1],
  ])
    receive({ id, result: { n } });
  assert.deepEqual(await replies, [{ result: { n: 1 } }, { result: { n: 2 } }]);
});

test("an id or a progress token that comes back as a string is matched", async () => {
  const { call, receive } = wired();
  const steps = [];
  const notify = ({ params }) => steps.push(params.string("progressToken"));
  const reply = call("a", { _meta: { progressToken: "own" } }, { notify });
  receive({ method: "notifications/progress", params: { progressToken: "1", progress: 1 } });
  receive({ id: "1", result: {} });
  assert.deepEqual([await reply, steps], [{ result: {} }, ["own"]]);
});

test("an abort settles the request and cancels it once; an earlier abort sends nothing", async () => {
  const { call, wire, peer } = wired();
  const controller = new AbortController();
  const reply = call("a", {}, { signal: controller.signal });
  controller.abort(new BridgeError("timeout", "Too slow"));
  assert.equal((await reply).error.data.reason, "timeout");
  peer.cancel("1");
  await call("b", {}, { signal: controller.signal });
  assert.deepEqual(wire.sent.slice(1), [cancelled(1)]);
});

test("equal progress tokens of two requests do not collide", () => {
  const { call, wire, receive } = wired();
  const seen = [];
  for (const name of ["a", "b"]) {
    const notify = ({ params }) => seen.push([name, params.value("progressToken")]);
    void call(name, { _meta: { progressToken: "same" } }, { notify });
  }
  receive({ method: "notifications/progress", params: wire.sent[1].params._meta });
  assert.deepEqual(seen, [["b", "same"]]);
});

test("a notification goes to the request that it names or came with, or else to the owner", () => {
  const { call, receive, seen } = wired();
  const own = [];
  void call("subscriptions/listen", {}, { notify: ({ method }) => own.push(method) });
  receive({ method: "named", params: { _meta: { [Meta.subscriptionId]: 1 } } });
  receive({ method: "related" }, "1");
  receive({ method: "other" });
  assert.deepEqual([own, seen.notifications[0].method], [["named", "related"], "other"]);
});

test("a server ends a listen by cancelling it, but no other request of ours", async () => {
  const { call, receive } = wired();
  const replies = Promise.all([call("subscriptions/listen"), call("tools/call")]);
  for (const message of [cancelled(1), cancelled(2), { id: 2, result: {} }]) receive(message);
  assert.deepEqual(await replies, [{ result: { resultType: "complete" } }, { result: {} }]);
});

test("a withdrawn request is aborted and gets no response, even if its id is used again", async () => {
  const served = [];
  const { receive, wire } = wired(
    (_request, signal) => new Promise((resolve) => served.push({ signal, resolve })),
  );
  for (const message of [{ id: 1, method: "a" }, cancelled(1), { id: 1, method: "b" }]) receive(message);
  for (const [n, { resolve }] of served.entries()) resolve({ result: Fields.of({ n }) });
  await nextTurn();
  assert.deepEqual(
    served.map(({ signal }) => signal.aborted),
    [true, false],
  );
  assert.deepEqual(wire.sent, [{ jsonrpc: "2.0", id: 1, result: { n: 1 } }]);
});

test("a handler that throws or rejects is answered for, as is an id that is still in flight", async () => {
  const { receive, wire } = wired(({ method }) => {
    if (method === "throw") throw new Error("Thrown");
    return Promise.reject(new BridgeError("method_not_found", "Rejected"));
  });
  for (const [id, method] of [
    [1, "throw"],
    [2, "reject"],
    [2, "again"],
  ])
    receive({ id, method });
  await nextTurn();
  assert.deepEqual(
    wire.sent.map(({ id, error }) => [id, error.code]),
    [
      [1, -32603],
      [2, -32600],
      [2, -32601],
    ],
  );
});

test("the end fails what was sent for good, and what comes later as retryable", async () => {
  const signals = [];
  const { call, receive, wire, seen } = wired((_request, signal) => new Promise(() => signals.push(signal)));
  const sent = call("a");
  receive({ id: 1, method: "question" });
  wire.receiver.closed(new BridgeError("session_expired", "Gone", { retryable: true }));
  assert.equal((await sent).error.data.retryable, false);
  assert.equal((await call("b")).error.data.retryable, true);
  assert.deepEqual([signals[0].aborted, seen.closed.length, wire.closes, wire.sent.length], [true, 1, 1, 1]);
});

test("the owner's close fails what is pending, and is not reported back", async () => {
  const { call, peer, seen } = wired();
  const reply = call("a");
  await peer.close(new BridgeError("draining", "Stopping"));
  assert.deepEqual([(await reply).error.data.reason, seen.closed, peer.open], ["draining", [], false]);
});
