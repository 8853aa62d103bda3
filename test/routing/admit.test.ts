import assert from "node:assert/strict";
import { test } from "node:test";
import { ANONYMOUS } from "../../src/protocol/call.ts";
import { Fields } from "../../src/protocol/json/fields.ts";
import { EMPTY_REPLY } from "../../src/protocol/message.ts";
import { Admission } from "../../src/routing/admit.ts";
import { Quota } from "../../src/runtime/quota.ts";

test("a drain admits only what goes on with work that has begun", async () => {
  const limits = { calls: 9, callsPerCaller: 9, listeners: 9, listenersPerCaller: 9 };
  const admission = new Admission({
    limits,
    heldBytes: new Quota("heldBytes", { total: 1e6, perCaller: 1e6 }),
  });
  admission.drain();
  const outcome = (method, params, session?) =>
    admission
      .admit({ method, params: Fields.of(params), caller: ANONYMOUS, session }, async () => EMPTY_REPLY)
      .then(
        () => "admitted",
        ({ reason }) => reason,
      );

  assert.equal(await outcome("tools/call", { requestState: "a" }), "admitted");
  assert.equal(await outcome("tools/call", { inputResponses: { 1: {} } }), "admitted");
  assert.equal(await outcome("tasks/get", { taskId: "a" }), "admitted");
  assert.equal(await outcome("tools/call", {}), "draining");
  assert.equal(await outcome("tools/call", { inputResponses: {} }), "draining");
  assert.equal(await outcome("tools/list", { requestState: "a" }), "draining");
  assert.equal(await outcome("tools/call", { requestState: "a" }, "a legacy client's session"), "draining");
});
