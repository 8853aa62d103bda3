// Whose question it is, when nothing on the connection says so.

import assert from "node:assert/strict";
import { accept, questionsOf, retryOf } from "../../support/questions.ts";
import { type Scene, scenes, textOf } from "../../support/scenes.ts";

const ASKED_BY = "mcp-bridge/askedBy";

/** Starts a call, and waits until the server has it. */
async function start({ client, server }: Scene, name: string, options = {}) {
  const reply = client.request("tools/call", { name }, options);
  reply.catch(() => {});
  return { reply, call: await server.next(name) };
}

async function teachQuiet(it: Scene, name: string) {
  const { reply, call } = await start(it, name);
  call.say("quiet");
  await reply;
}

scenes("a question on a connection with several calls", {}, (scene) => {
  scene("is marked as a guess, with its candidates, while two calls run", async (it) => {
    await teachQuiet(it, "build");
    const build = await start(it, "build");
    const deploy = await start(it, "deploy");
    const question = deploy.call.elicit("Go ahead?");
    const parked = await deploy.reply;
    assert.deepEqual(parked.result._meta[ASKED_BY], ["deploy", "build"]);
    assert.match(questionsOf(parked)[question.key].params.message, /^Go ahead\?\n.*deploy, build.*$/);

    const finishing = it.client.request("tools/call", retryOf({ name: "deploy" }, parked, "go"));
    assert.deepEqual((await question.answer).result, accept("go"));
    deploy.call.say("deployed");
    build.call.say("built");
    assert.deepEqual([await finishing, await build.reply].map(textOf), ["deployed", "built"]);
  });

  scene("goes to the call whose argument it repeats, with a mark and no line", async (it) => {
    const replies = ["a.txt", "b.txt"].map((path) => it.client.callTool("delete", { path }));
    const calls = [await it.server.next("delete"), await it.server.next("delete")];
    const { path } = calls[1].params.arguments;
    calls[1].elicit(`Delete ${path}?`);
    const parked = await replies[path === "a.txt" ? 0 : 1];
    assert.equal(questionsOf(parked)[1].params.message, `Delete ${path}?`);
    assert.deepEqual(parked.result._meta[ASKED_BY], ["delete"]);
    calls[0].say("kept");
    await Promise.all(replies);
  });

  scene("is no guess once the other candidate has replied", async (it) => {
    const build = await start(it, "build");
    const deploy = await start(it, "deploy");
    const question = build.call.elicit("Which branch?");
    deploy.call.say("deployed");
    assert.equal(textOf(await deploy.reply), "deployed");
    const parked = await build.reply;
    assert.equal(questionsOf(parked)[question.key].params.message, "Which branch?");
    assert.equal(parked.result._meta[ASKED_BY], undefined);
  });

  scene("gets its answer after a wrong guess, though the call that carried it has finished", async (it) => {
    await teachQuiet(it, "build");
    const build = await start(it, "build");
    const deploy = await start(it, "deploy");
    const question = build.call.elicit("Which branch?");
    const parked = await deploy.reply;
    deploy.call.say("deployed");
    await deploy.call.session.sync();

    const finished = await it.client.request("tools/call", retryOf({ name: "deploy" }, parked, "main"));
    assert.equal(textOf(finished), "deployed");
    assert.deepEqual((await question.answer).result, accept("main"));
    build.call.say("built");
    assert.equal(textOf(await build.reply), "built");
  });

  scene("has no candidate outside `asks`", { settings: { asks: ["deploy"] } }, async (it) => {
    const build = await start(it, "build");
    assert.ok((await build.call.elicit("May I?").answer).error);
    const deploy = await start(it, "deploy");
    deploy.call.elicit("Go ahead?");
    const parked = await deploy.reply;
    assert.equal(Object.keys(questionsOf(parked)).length, 1);
    assert.equal(parked.result._meta[ASKED_BY], undefined);
  });

  scene("is known on its call's own HTTP stream", { over: "http" }, async (it) => {
    const build = await start(it, "build");
    const deploy = await start(it, "deploy");
    const questions = [build.call.elicit("build"), deploy.call.elicit("deploy")];
    for (const [at, parked] of [await build.reply, await deploy.reply].entries()) {
      assert.deepEqual(Object.keys(questionsOf(parked)), [questions[at].key]);
      assert.equal(parked.result._meta[ASKED_BY], undefined);
    }
  });

  scene(
    "finds its call from the GET stream, which is open before the first call",
    { over: "http" },
    async (it) => {
      const { reply, call } = await start(it, "deploy");
      const question = call.session.elicit("Go ahead?");
      assert.deepEqual(Object.keys(questionsOf(await reply)), [question.key]);
    },
  );

  scene("is refused outside any call, and does not reach the next one", async ({ client, server }) => {
    await client.callTool("where");
    assert.ok((await server.live[0].elicit("Anyone?").answer).error);
    assert.equal(textOf(await client.callTool("where")), "legacy 0");
  });

  scene("is refused if its call was cancelled, and does not reach the one that waits", async (it) => {
    // A tool that takes its time to ask gets a long turn, which the cancelled call keeps.
    it.server.script.on = { "tools/call": (call) => setTimeout(() => it.server.routine(call), 2000) };
    await it.client.converse("tools/call", { name: "ask" }, () => accept("taught"));
    it.server.script.on = { "tools/call": () => {} };
    await it.server.next("ask");
    const leave = new AbortController();
    const cancelled = await start(it, "ask", { signal: leave.signal });
    leave.abort();
    await it.server.next("notifications/cancelled");
    const waiting = it.client.callTool("ask");
    assert.ok((await cancelled.call.elicit("Still there?").answer).error);
    cancelled.call.say("too late");
    (await it.server.next("ask")).say("mine");
    assert.equal(textOf(await waiting), "mine");
  });

  scene(
    "is not asked for a call that left while it waited for its turn",
    { settings: { asks: ["deploy"] } },
    async (it) => {
      const first = await start(it, "deploy");
      const leave = new AbortController();
      const queued = it.client.callTool("deploy", { queued: true }, { signal: leave.signal });
      await it.client.callTool("where");
      leave.abort();
      await assert.rejects(queued);
      await it.client.callTool("where");
      first.call.say("done");
      await first.reply;
      const last = await start(it, "deploy");
      assert.equal(last.call.params.arguments, undefined);
    },
  );
});
