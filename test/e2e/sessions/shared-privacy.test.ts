// What a shared server says during one caller's request never reaches another.

import assert from "node:assert/strict";
import { CALLERS, scenes, textOf } from "../../support/scenes.ts";

const DEBUG = { meta: { "io.modelcontextprotocol/logLevel": "debug" } };

scenes("a shared server that strays", CALLERS, (scene) => {
  const shared = { settings: { sessions: "shared", poolSize: 1 } };

  scene("by asking during one caller's completion does not ask another", shared, async ({ as, server }) => {
    const anns = as("ann").callTool("job");
    const job = await server.next("job");
    const bobs = as("bob").request("completion/complete", {});
    const completion = await server.next("completion/complete");
    assert.equal((await completion.elicit("Bob's secret?").answer).error.data.reason, "question_refused");
    completion.reply({ completion: { values: [] } });
    job.say("done");
    assert.equal(textOf(await anns), "done");
    assert.deepEqual((await bobs).result.completion, { values: [] });
  });

  scene("by logging one caller's subscription does not tell another", shared, async ({ as, server }) => {
    const anns = as("ann").callTool("job", {}, DEBUG);
    const job = await server.next("job");
    const listen = await as("bob").listen({ resourceSubscriptions: ["file:///bobs-secret"] });
    job.notify("message", { level: "info", data: "subscribed to file:///bobs-secret" });
    job.say("done");
    assert.deepEqual((await anns).notifications, []);
    listen.close();
  });
});
