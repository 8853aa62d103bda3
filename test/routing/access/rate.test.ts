import assert from "node:assert/strict";
import { test } from "node:test";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { RateLimit } from "../../../src/routing/access/rate.ts";

function limited(callsPerMinutePerCaller) {
  const clock = { now: 0 };
  const rate = new RateLimit({ callsPerMinutePerCaller }, clock);
  /** "ok", or the seconds to wait. */
  async function send(params = {}, { method = "tools/call", name = "ann", result = {} } = {}) {
    const call = { method, params: Fields.of(params), caller: { name } };
    try {
      await rate.count(call, async () => ({ result: Fields.of(result) }));
      return "ok";
    } catch ({ details }) {
      return details.headers["retry-after"];
    }
  }
  return { clock, send };
}

test("a caller may use a minute's calls at once, and is told when the next is due", async () => {
  const { clock, send } = limited(2);
  assert.deepEqual([await send(), await send(), await send()], ["ok", "ok", "30"]);
  assert.equal(await send({}, { name: "bob" }), "ok");
  clock.now = 29_000;
  assert.equal(await send(), "1");
  clock.now = 30_000;
  assert.deepEqual([await send(), await send()], ["ok", "30"]);
});

test("pings, tasks and later rounds are free", async () => {
  const { send } = limited(1);
  await send({}, { result: { resultType: "input_required" } });
  assert.equal(await send({ inputResponses: { a: {} } }), "ok");
  assert.equal(await send({ requestState: "handle" }), "ok");
  for (const method of ["ping", "tasks/get"]) assert.equal(await send({}, { method }), "ok");
});

test("a new call that is dressed as a later round counts", async () => {
  const { send } = limited(1);
  await send();
  assert.equal(await send({ inputResponses: { a: {} } }), "60");
  assert.equal(await send({ requestState: "mcp-bridge-login.a." }), "60");
});

test("a made-up handle gains no more than the limit again, and rounds that were asked for stay free", async () => {
  const { send } = limited(1);
  const round = (options?) => send({ requestState: "handle" }, options);
  const asks = { result: { resultType: "input_required", requestState: "handle" } };
  await send({}, asks);
  assert.deepEqual([await round(asks), await round(asks), await round()], ["ok", "ok", "ok"]);
  assert.deepEqual([await round(), await round()], ["ok", "60"]);
});
