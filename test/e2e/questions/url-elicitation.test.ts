// Error -32042, with which a legacy server turns a call away until its user has visited a page.

import assert from "node:assert/strict";
import type { Received } from "../../servers/puppet/puppet.ts";
import { questionsOf, retryOf } from "../../support/questions.ts";
import { type Scene, scenes, textOf } from "../../support/scenes.ts";

const PAY = { name: "pay", arguments: { sum: 5 } };
const VISIT = { mode: "url", message: "Sign in", url: "https://pay.test/login" };

function turnAway(call: Received) {
  call.fail(-32042, "Sign in first", { elicitations: [{ ...VISIT, elicitationId: "login" }] });
}

async function visit({ client, server }: Scene, action: string) {
  const parking = client.request("tools/call", PAY);
  turnAway(await server.next("pay"));
  const parked = await parking;
  assert.deepEqual(questionsOf(parked), { login: { method: "elicitation/create", params: VISIT } });
  return client.request("tools/call", retryOf(PAY, parked, { login: { action } }));
}

scenes("a call that is turned away with -32042", {}, (scene) => {
  const payAfter = (refusals: number, then = (_call: Received) => {}) => {
    let calls = 0;
    const run = (call: Received) => {
      if (++calls > refusals) call.say("paid");
      if (calls === 1 || calls > refusals) return;
      turnAway(call);
      then(call);
    };
    return { on: { "tools/call": run } };
  };

  scene("runs again on accept", payAfter(1), async (it) => {
    assert.equal(textOf(await visit(it, "accept")), "paid");
    assert.deepEqual(
      it.server.seen("pay").map(({ params }) => params),
      [PAY, PAY],
    );
  });

  scene("waits for elicitation/complete if it is turned away again", payAfter(2), async (it) => {
    const finishing = visit(it, "accept");
    await it.server.received.first(() => it.server.seen("pay").length === 2);
    const [{ session }] = it.server.seen("pay");
    session.notify("elicitation/complete", { elicitationId: "another" });
    await session.sync();
    await session.sync();
    assert.equal(it.server.seen("pay").length, 2);
    session.notify("elicitation/complete", { elicitationId: "login" });
    assert.equal(textOf(await finishing), "paid");
    assert.equal(it.server.seen("pay").length, 3);
  });

  const completeAtOnce = (call: Received) => call.notify("elicitation/complete", { elicitationId: "login" });
  scene(
    "misses no completion that comes right behind the refusal",
    payAfter(2, completeAtOnce),
    async (it) => {
      assert.equal(textOf(await visit(it, "accept")), "paid");
    },
  );

  for (const action of ["decline", "cancel"]) {
    scene(`is an isError result on ${action}, and does not run again`, async (it) => {
      const { result } = await visit(it, action);
      assert.deepEqual([result.resultType, result.isError], ["complete", true]);
      assert.equal(it.server.seen("pay").length, 1);
    });
  }

  scene("is -32021 for a client without URL mode", async ({ client, server }) => {
    const calling = client.request("tools/call", PAY, { capabilities: { elicitation: {} } });
    turnAway(await server.next("pay"));
    const { error } = await calling;
    assert.deepEqual([error.code, error.data.requiredCapabilities], [-32021, { elicitation: { url: {} } }]);
  });
});
