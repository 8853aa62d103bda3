// A legacy server's questions as `input_required`, and all that can happen while the call is parked.

import assert from "node:assert/strict";
import { formOf } from "../../servers/puppet/puppet.ts";
import { accept, questionsOf, retryOf } from "../../support/questions.ts";
import { CALLERS, type Scene, scenes, textOf } from "../../support/scenes.ts";

const WORK = { name: "work", arguments: { a: 1, b: 2 } };
const SAMPLING = { messages: [{ role: "user", content: { type: "text", text: "Rhyme" } }], maxTokens: 9 };
const SAMPLED = { role: "assistant", model: "m", content: { type: "text", text: "Time" } };

/** Takes a call as far as its first question. */
async function park({ client, server }: Scene, method = "tools/call", params: object = WORK) {
  const parking = client.request(method, params);
  const call = await server.next(method);
  const question = call.elicit("Which word?");
  const parked = await parking;
  const retry = (answers: string | object = "yes", options = {}) =>
    client.request(method, retryOf(params, parked, answers), options);
  return { call, question, parked, retry };
}

scenes("a parked call", CALLERS, (scene) => {
  for (const [method, params, result] of [
    ["tools/call", WORK, { content: [] }],
    ["prompts/get", { name: "poem" }, { messages: [] }],
    ["resources/read", { uri: "note:1" }, { contents: [] }],
  ] as const) {
    scene(`${method} takes its questions in several rounds, and runs once`, async (it) => {
      const { call, question, parked, retry } = await park(it, method, params);
      assert.deepEqual(questionsOf(parked), {
        [question.key]: { method: "elicitation/create", params: formOf("Which word?") },
      });
      const retrying = retry("first");
      assert.deepEqual((await question.answer).result, accept("first"));
      const second = call.request("sampling/createMessage", SAMPLING);
      const again = await retrying;
      assert.deepEqual(questionsOf(again), {
        [second.key]: { method: "sampling/createMessage", params: SAMPLING },
      });
      assert.notEqual(again.result.requestState, parked.result.requestState);

      const finishing = it.client.request(method, retryOf(params, again, { [second.key]: SAMPLED }));
      assert.deepEqual((await second.answer).result, SAMPLED);
      call.reply(result);
      const { resultType, _meta, ttlMs, cacheScope, ...rest } = (await finishing).result;
      assert.deepEqual([resultType, rest], ["complete", result]);
      assert.equal(it.server.seen(method).length, 1);
    });
  }

  scene(
    "questions that come together are one round, and a missing answer is asked for again",
    async ({ client, server }) => {
      const parking = client.request("tools/call", WORK);
      const call = await server.next("work");
      const asked = [
        call.elicit("Number", 900),
        call.elicit("String", "900"),
        call.elicit("Named", "__proto__"),
      ];
      const parked = await parking;
      const keys = Object.keys(questionsOf(parked));
      const keyOf = (message: string) =>
        keys.find((key) => questionsOf(parked)[key].params.message === message) ?? "";
      assert.equal(keys.length, 3);

      const none = await client.request("tools/call", retryOf(WORK, parked, { other: accept("x") }));
      assert.deepEqual(questionsOf(none), questionsOf(parked));
      const some = await client.request(
        "tools/call",
        retryOf(WORK, none, { [keyOf("String")]: accept("s") }),
      );
      assert.deepEqual(
        Object.values(questionsOf(some)).map(({ params }) => params.message),
        ["Number", "Named"],
      );
      const finishing = client.request("tools/call", retryOf(WORK, some, "rest"));
      const answers = await Promise.all(asked.map(({ answer }) => answer));
      assert.deepEqual(
        answers.map(({ result }) => result.content.word),
        ["rest", "s", "rest"],
      );
      call.say("done");
      assert.equal(textOf(await finishing), "done");
    },
  );

  scene("a replayed call has the same keys: positions, and the ids that are plain words", async (it) => {
    for (const id of [7, "3f2a-77c1"]) {
      const parking = it.client.request("tools/call", WORK);
      const call = await it.server.next("work");
      const first = call.elicit("First", id);
      const parked = await parking;
      const retrying = it.client.request("tools/call", retryOf(WORK, parked, { 1: accept("stored") }));
      assert.deepEqual((await first.answer).result, accept("stored"));
      call.elicit("Second", id === 7 ? "user_name" : "userName");
      call.elicit("Third", `elicit-${id}`);
      const keys = Object.keys(questionsOf(await retrying));
      assert.deepEqual(keys, ["3", id === 7 ? "user_name" : "userName"]);
    }
  });

  scene("the same retry during and after the first has the same outcome, from one answer", async (it) => {
    const { call, question, retry } = await park(it);
    const first = retry();
    await question.answer;
    const during = retry();
    await it.client.request("server/discover");
    call.say("once");
    assert.deepEqual([await first, await during, await retry()].map(textOf), ["once", "once", "once"]);
    await call.session.sync();
    assert.equal(question.answers().length, 1);
    assert.equal(it.server.seen("work").length, 1);
  });

  scene("an earlier round's retry repeats that round's outcome, and answers nothing", async (it) => {
    const { call, question, retry } = await park(it);
    const retrying = retry();
    await question.answer;
    const second = call.elicit("Sure?");
    const again = await retrying;
    const stale = await retry({ [question.key]: accept("yes"), [second.key]: accept("stale") });
    assert.deepEqual(stale.result, again.result);
    await call.session.sync();
    assert.deepEqual(second.answers(), []);
  });

  scene("a withdrawn question's late answer is dropped, and the result reaches the retry", async (it) => {
    const { call, question, retry } = await park(it);
    question.withdraw();
    call.say("gave up");
    await call.session.sync();
    assert.equal(textOf(await retry()), "gave up");
    await call.session.sync();
    assert.deepEqual(question.answers(), []);
  });

  scene("a question in place of a withdrawn one does not take the old answer", async (it) => {
    const { call, question, retry } = await park(it);
    question.withdraw();
    const second = call.elicit("Delete everything?");
    await call.session.sync();
    assert.deepEqual(Object.keys(questionsOf(await retry())), [second.key]);
    await call.session.sync();
    assert.deepEqual(second.answers(), []);
  });

  scene("a result or an error that comes while parked is held for the retry", async (it) => {
    const good = await park(it);
    good.call.say("did without");
    await good.call.session.sync();
    const bad = await park(it);
    bad.call.fail(-32050, "No luck", { why: 1 });
    await bad.call.session.sync();
    assert.equal(textOf(await good.retry({})), "did without");
    assert.deepEqual((await bad.retry()).error, { code: -32050, message: "No luck", data: { why: 1 } });
  });

  scene("the session's death is the retry's error, and the tool does not run again", async (it) => {
    const { call, retry } = await park(it);
    await call.session.crash();
    await it.bridge.waitForLog(({ server, exitCode }) => server === it.name && exitCode === 3);
    for (const { error } of [await retry(), await retry()]) {
      assert.deepEqual([error.code, error.data], [-32603, { reason: "session_lost", retryable: false }]);
      assert.match(error.message, new RegExp(`session ended.*"${it.name}" exited with code 3`));
    }
    assert.equal(textOf(await it.client.callTool("where")), "legacy 1");
    assert.equal(it.server.seen("work").length, 1);
  });

  for (const hint of ["readOnlyHint", "idempotentHint"]) {
    const tools = [{ name: "work", annotations: { [hint]: true } }];
    scene(
      `a tool with ${hint} starts over after the session's death, and asks anew`,
      { tools },
      async (it) => {
        const { call, question, retry } = await park(it);
        await call.session.crash();
        await it.bridge.waitForLog(({ server, exitCode }) => server === it.name && exitCode === 3);
        const retrying = retry();
        const again = await it.server.next("work");
        assert.deepEqual(again.params, WORK);
        again.elicit("Another question, under the old id", question.id);
        assert.match(questionsOf(await retrying)[question.key].params.message, /^Another/);
        assert.deepEqual(question.answers(), []);
      },
    );
  }

  for (const [capabilities, method, params, required] of [
    [{}, "elicitation/create", formOf("?"), { elicitation: { form: {} } }],
    [{ elicitation: {} }, "sampling/createMessage", SAMPLING, { sampling: {} }],
    [{ sampling: {} }, "sampling/createMessage", { ...SAMPLING, tools: [] }, { sampling: { tools: {} } }],
    [
      { elicitation: {} },
      "elicitation/create",
      { mode: "url", url: "https://a.test" },
      { elicitation: { url: {} } },
    ],
  ] as const) {
    scene(
      `a question that needs ${JSON.stringify(required)} is -32021 without it`,
      async ({ client, server }) => {
        const calling = client.request("tools/call", WORK, { capabilities });
        const call = await server.next("work");
        const question = call.request(method, params);
        const { status, error } = await calling;
        assert.deepEqual([status, error.code, error.data], [400, -32021, { requiredCapabilities: required }]);
        assert.ok((await question.answer).error);
        assert.equal((await server.next("notifications/cancelled")).params.requestId, call.id);
      },
    );
  }

  scene(
    "a forged or borrowed requestState, or a malformed answer, is -32602 and leaves it parked",
    async (it) => {
      const { call, question, parked } = await park(it);
      const good = retryOf(WORK, parked, "mine");
      for (const attempt of [
        it.client.request("tools/call", { ...good, requestState: "0".repeat(32) }),
        it.client.request("tools/call", { ...good, requestState: "" }),
        it.client.request("tools/call", { ...good, name: "other" }),
        it.client.request("tools/call", { ...good, arguments: { a: 1, b: 3 } }),
        it.client.request("prompts/get", good),
        it.as("bob").request("tools/call", good),
        it.client.request("tools/call", good, { url: new URL("s0", it.url).href }),
      ]) {
        const { error } = await attempt;
        assert.equal(error.code, -32602);
        assert.match(error.message, /requestState/);
      }
      for (const junk of [12345, null, {}, { action: "maybe" }]) {
        const { error } = await it.client.request(
          "tools/call",
          retryOf(WORK, parked, { [question.key]: junk }),
        );
        assert.equal(error.code, -32602);
      }

      const finishing = it.client.request("tools/call", { ...good, arguments: { b: 2, a: 1 } });
      assert.deepEqual((await question.answer).result, accept("mine"));
      call.say("secret");
      assert.equal(textOf(await finishing), "secret");
      assert.equal((await it.as("bob").request("tools/call", good)).error.code, -32602);
    },
  );

  scene("progress goes to the current round's token", async ({ client, server }) => {
    const parking = client.request("tools/call", WORK, { meta: { progressToken: "first" } });
    const call = await server.next("work");
    const progress = (progress: number) => call.notify("progress", { ...call.params._meta, progress });
    progress(1);
    const question = call.elicit("Go on?");
    const parked = await parking;
    const finishing = client.request("tools/call", retryOf(WORK, parked, "yes"), {
      meta: { progressToken: 2 },
    });
    await question.answer;
    progress(2);
    call.say("done");
    assert.deepEqual(
      [parked, await finishing].map(({ notifications }) => notifications.map(({ params }) => params)),
      [[{ progressToken: "first", progress: 1 }], [{ progressToken: 2, progress: 2 }]],
    );
  });

  scene("the server's ping is answered meanwhile, and is no question", async (it) => {
    const { call, parked, retry } = await park(it);
    assert.deepEqual((await call.request("ping").answer).result, {});
    assert.deepEqual(questionsOf(await retry({})), questionsOf(parked));
  });

  scene("leaving during a retry cancels the call", async (it) => {
    const { call, question, retry } = await park(it);
    const leave = new AbortController();
    const retrying = retry("yes", { signal: leave.signal });
    await question.answer;
    leave.abort();
    await assert.rejects(retrying);
    assert.equal((await it.server.next("notifications/cancelled")).params.requestId, call.id);
  });
});

scenes(
  "a parked call under tight settings",
  { timeouts: { parkMs: 2000 }, limits: { parked: 1 } },
  (scene) => {
    scene("nobody retries: the question is cancelled, then the call, and its place is free", async (it) => {
      const { call, question, retry } = await park(it);
      const cancelled = await it.server.next("notifications/cancelled");
      assert.equal(cancelled.params.requestId, call.id);
      const { entries } = it.server.received;
      assert.deepEqual((await question.answer).result, { action: "cancel" });
      assert.ok(entries.indexOf(await question.answer) < entries.indexOf(cancelled));
      assert.equal((await retry()).error.code, -32602);
      call.say("too late");
      questionsOf((await park(it)).parked);
    });

    scene("a call over the limit fails, and is not called safe to repeat once it has run", async (it) => {
      const calls = [1, 2].map(() => it.client.callTool("ask"));
      const { error } =
        (await Promise.all(calls)).find(({ error }) => error) ?? assert.fail("Both are parked");
      assert.match(error.message, /parked \(1\)/);
      assert.equal(error.data.retryable, it.server.seen("ask").length === 1);
    });
  },
);
