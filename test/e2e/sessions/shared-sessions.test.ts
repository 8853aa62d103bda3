// Sessions that serve all callers. No question or log line may cross from one to another.

import assert from "node:assert/strict";
import type { ModernClient } from "../../support/modern-client.ts";
import { accept, questionsOf } from "../../support/questions.ts";
import { CALLERS, scenes, textOf } from "../../support/scenes.ts";

const DEBUG = { meta: { "io.modelcontextprotocol/logLevel": "debug" } };
const where = async (client: ModernClient) => textOf(await client.callTool("where"));
const shared = (poolSize: number) => ({ settings: { sessions: "shared", poolSize } });

scenes("shared sessions", CALLERS, (scene) => {
  scene(
    "many callers get their own questions by taking turns on a few sessions",
    shared(3),
    async ({ as, server }) => {
      await Promise.all(["a", "b", "c"].map((caller) => where(as(caller))));
      const callers = Array.from({ length: 24 }, (_, at) => `user${at}`);
      const talks = callers.map((message) =>
        as(message).converse("tools/call", { name: "ask", arguments: { message } }, ({ params }) =>
          accept(params.message),
        ),
      );
      assert.deepEqual((await Promise.all(talks)).map(textOf), callers);
      assert.ok(server.started.entries.length < callers.length / 2);
    },
  );

  scene(
    "four people who leave a question open hold up nobody",
    { settings: { sessions: "shared" } },
    async ({ as }) => {
      for (const caller of ["ann", "bob", "cy", "dee"]) questionsOf(await as(caller).callTool("ask"));
      await where(as("eve"));
      assert.equal(
        textOf(await as("fay").converse("tools/call", { name: "ask" }, () => accept("mine"))),
        "mine",
      );
      await where(as("eve"));
    },
  );

  scene("a parked call has its session to itself", shared(2), async ({ as, server }) => {
    questionsOf(await as("ann").callTool("ask"));
    const { session } = await server.next("ask");
    for (const caller of ["ann", "bob", "cy"])
      assert.notEqual(await where(as(caller)), `legacy ${session.number}`);
  });

  scene(
    "a question that could be either caller's is refused, and a log line dropped",
    shared(1),
    async ({ as, server }) => {
      const taught = as("ann").callTool("job");
      (await server.next("job")).say("quiet");
      await taught;
      const replies = ["ann", "bob"].map((caller) => as(caller).callTool("job", { caller }, DEBUG));
      const calls = [await server.next("job"), await server.next("job")];
      calls[0].notify("message", { level: "error", data: "whose?" });
      assert.ok((await calls[0].elicit("Whose?").answer).error);
      calls[0].say(calls[0].params.arguments.caller);
      calls[0].notify("message", { level: "error", data: "an afterthought of the first call" });
      calls[1].say(calls[1].params.arguments.caller);
      const exchanges = await Promise.all(replies);
      assert.deepEqual(exchanges.map(textOf), ["ann", "bob"]);
      assert.deepEqual(
        exchanges.flatMap(({ notifications }) => notifications),
        [],
      );
    },
  );

  scene(
    "a tool that asks only now and then is refused once, and the log says so",
    shared(1),
    async ({ as, server, bridge, name }) => {
      for (const tool of ["query", "job"]) {
        const taught = as("ann").callTool(tool);
        (await server.next(tool)).say("quiet");
        await taught;
      }
      const bobs = as("bob").callTool("job");
      const job = await server.next("job");
      const drop = async () => {
        const reply = as("ann").callTool("query", { sql: "DROP users" });
        const query = await server.next("query");
        return { reply, query, question: query.elicit("Run DROP users?") };
      };
      const first = await drop();
      assert.ok((await first.question.answer).error);
      first.query.say("refused");
      await first.reply;
      await bridge.waitForLog((line) => line.server === name && /"asks"/.test(line.cause));

      questionsOf(await (await drop()).reply);
      job.say("bob's");
      await bobs;
    },
  );

  scene(
    "a parked call's second question reaches no other caller's quiet call",
    shared(1),
    async ({ as, server }) => {
      for (const name of ["report", "job"]) {
        const taught = as("ann").callTool(name);
        (await server.next(name)).say("quiet");
        await taught;
      }
      const anns = as("ann").callTool("report");
      const report = await server.next("report");
      report.elicit("Ann's first secret?");
      questionsOf(await anns);
      const bobs = as("bob").callTool("job");
      const job = await server.next("job");
      report.elicit("Ann's second secret?");
      await job.session.sync();
      await job.session.sync();
      job.say("bob's");
      assert.equal(textOf(await bobs), "bob's");
    },
  );

  scene(
    "a call that may ask avoids a session on which one was cancelled",
    shared(1),
    async ({ as, server }) => {
      const leave = new AbortController();
      const cancelled = as("ann").callTool("job", {}, { signal: leave.signal });
      const { session } = await server.next("job");
      leave.abort();
      await assert.rejects(cancelled);
      await server.next("notifications/cancelled");
      questionsOf(await as("bob").callTool("ask"));
      assert.notEqual((await server.next("ask")).session, session);
      await session.ended;
    },
  );

  scene(
    "a cancelled call's late question reaches no other caller's quiet call",
    shared(1),
    async ({ as, server }) => {
      const taught = as("bob").callTool("job");
      (await server.next("job")).say("quiet");
      await taught;
      const leave = new AbortController();
      const cancelled = as("ann").callTool("other", {}, { signal: leave.signal });
      const call = await server.next("other");
      leave.abort();
      await assert.rejects(cancelled);
      await server.next("notifications/cancelled");
      call.say("cancelled");
      const bobs = as("bob").callTool("job");
      const job = await server.next("job");
      assert.ok((await call.elicit("Ann's secret?").answer).error);
      job.say("bob's");
      assert.equal(textOf(await bobs), "bob's");
    },
  );
});
