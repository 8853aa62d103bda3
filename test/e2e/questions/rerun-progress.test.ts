import assert from "node:assert/strict";
import { retryOf } from "../../support/questions.ts";
import { CALLERS, scenes } from "../../support/scenes.ts";

scenes("a call that waits for a visit to a URL", CALLERS, (scene) => {
  scene("progress rises throughout a request in which a call is run twice", async ({ client, server }) => {
    const visit = { mode: "url", elicitationId: "e", url: "https://example.test/", message: "Sign in" };
    const run = async () => {
      const call = await server.next("job");
      call.notify("progress", { progressToken: call.params._meta.progressToken, progress: 1 });
      return call;
    };
    const turnAway = async () => (await run()).fail(-32042, "Sign in first", { elicitations: [visit] });
    const calling = client.request("tools/call", { name: "job" }, { meta: { progressToken: "first" } });
    await turnAway();
    const retry = retryOf({ name: "job" }, await calling, { e: { action: "accept" } });
    const retrying = client.request("tools/call", retry, { meta: { progressToken: "second" } });
    await turnAway();
    server.live[0].notify("elicitation/complete", { elicitationId: "e" });
    (await run()).say("done");
    const { notifications } = await retrying;
    assert.deepEqual(
      notifications.map(({ params }) => params.progress),
      [1],
    );
  });
});
