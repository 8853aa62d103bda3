import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, get } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { HttpResponders } from "../../../src/downstream/http/responder.ts";
import { Quota } from "../../../src/runtime/quota.ts";

const BUFFERED_BYTES = 64 * 1024;
const HELD_BYTES = 4 * 1024 * 1024;
const EVENT = `data: ${"x".repeat(4000)}\n\n`;

/** A responder on a real socket, whose `reader` takes nothing until the test reads it. */
async function connect(t) {
  const heldBytes = new Quota("heldBytes", { total: HELD_BYTES, perCaller: Infinity });
  const responders = new HttpResponders({
    bufferedBytes: BUFFERED_BYTES,
    heldBytes,
    logRefusal() {},
    activity: { refused() {} },
  });
  const server = createServer();
  t.after(() => {
    responders.close();
    server.close().closeAllConnections();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const outgoing = get({ host: "127.0.0.1", port: server.address().port, agent: false });
  const reader = once(outgoing, "response").then(([incoming]) => incoming.on("error", () => {}));
  const [, response] = await once(server, "request");
  return { responder: responders.for(response), response, reader, heldBytes };
}

for (const [when, opened] of [
  ["the tick that opens its stream", false],
  ["one later tick", true],
]) {
  test(`a reader is not cut for what is written in ${when}, which it had no chance to take`, async (t) => {
    const { responder, reader } = await connect(t);
    responder.open();
    if (opened) await reader;
    for (let count = 0; count < 100; count++) responder.write(EVENT);
    responder.end();
    assert.equal((await text(await reader)).length, 100 * EVENT.length);
  });
}

test("a stream that is not read is cut once it holds half of heldBytes, and gives that back", async (t) => {
  const { responder, reader, heldBytes } = await connect(t);
  responder.open();
  await reader;
  let most = 0;
  while (!responder.signal.aborted) {
    responder.write(EVENT);
    most = Math.max(most, heldBytes.used);
    await nextTurn();
  }
  assert.ok(most > 0.5 * HELD_BYTES && most < 0.6 * HELD_BYTES, String(most));
  assert.equal(heldBytes.used, 0);
  await assert.rejects(text(await reader), { code: "ECONNRESET" });
});

test("a large body passes middleware that drops the callbacks of writes", { timeout: 20_000 }, async (t) => {
  const { responder, response, reader, heldBytes } = await connect(t);
  const write = response.write.bind(response);
  response.write = (chunk, encoding) => write(chunk, encoding);
  responder.send(200, ["[", "1".repeat(HELD_BYTES), "]"]);
  assert.equal((await text(await reader)).length, HELD_BYTES + 2);
  assert.equal(heldBytes.used, 0);
});
