// A legacy client's Streamable HTTP session, piped to a session of its own on a legacy server.

import assert from "node:assert/strict";
import { describe } from "node:test";
import type { Wire } from "../../servers/conformance/fixture.ts";
import { CAPABILITIES, INFO } from "../../servers/puppet/puppet.ts";
import { gaugeReaches } from "../../support/fleet.ts";
import { accept } from "../../support/questions.ts";
import { CALLERS, scenes, textOf } from "../../support/scenes.ts";
import { exchange, greeting, initialize, openSession } from "../../support/session-client.ts";

const PROGRESS = "notifications/progress";
const UPDATED = "notifications/resources/updated";
const JOB = { name: "job", _meta: { progressToken: "p" } };

const progressOn = ({ events }: Wire): Wire[] =>
  events.entries.filter(({ method }: Wire) => method === PROGRESS).map(({ params }: Wire) => params);
const tokensOn = (stream: Wire) => progressOn(stream).map(({ progressToken }) => progressToken);

describe("a legacy client", { concurrency: true }, () => {
  scenes("of a legacy server", {}, (scene) => {
    scene("has a session of its own, with its own greeting, until DELETE", async ({ url, server }) => {
      const options = { revision: "2025-06-18", capabilities: { sampling: {}, novel: {} } };
      const [first, second] = [await openSession(url, options), await openSession(url)];
      assert.deepEqual(first.hello, {
        protocolVersion: "2025-06-18",
        capabilities: CAPABILITIES,
        serverInfo: INFO,
      });
      assert.deepEqual(server.live[0].greeting, greeting(options));
      assert.deepEqual((await first.callTool("where")).result, {
        content: [{ type: "text", text: "legacy 0" }],
      });

      const running = first.callTool("job");
      const { session } = await server.next("job");
      const stream = await first.get();
      assert.equal((await first.delete()).status, 200);
      await Promise.all([session.ended, stream.done]);
      assert.equal((await running).error.data.retryable, false);
      assert.deepEqual([(await first.callTool("where")).status, (await first.get()).status], [404, 404]);
      assert.equal(textOf(await second.callTool("where")), "legacy 1");
    });

    scene("is asked on the call's stream, and told when a question is withdrawn", async ({ url, server }) => {
      const old = await openSession(url);
      const stream = await old.open("tools/call", JOB);
      const call = await server.next("job");
      call.elicit("Never mind").withdraw();
      const question = call.elicit("Which word?");
      const [withdrawn, open] = [
        await stream.next("elicitation/create"),
        await stream.next("elicitation/create"),
      ];
      assert.equal((await stream.next("notifications/cancelled")).params.requestId, withdrawn.id);
      assert.equal((await old.send({ id: open.id, result: accept("this") })).status, 202);
      assert.deepEqual((await question.answer).result, accept("this"));
      call.say("done");
      assert.equal(textOf(await stream.done), "done");
    });

    scene("gets progress on the stream of the request that has its token", async ({ url, server }) => {
      const old = await openSession(url);
      const standalone = await old.get();
      const tokens = [1, "1", "last"];
      const [streams, calls]: Wire[][] = [[], []];
      for (const progressToken of tokens) {
        streams.push(await old.open("tools/call", { name: "job", _meta: { progressToken } }));
        calls.push(await server.next("job"));
      }
      for (const { notify, params } of calls) notify("progress", { ...params._meta, progress: 1 });
      for (const call of calls) call.say("done");
      for (const stream of streams) assert.equal(textOf(await stream.done), "done");
      await old.delete();
      await standalone.done;
      assert.deepEqual([...streams, standalone].map(tokensOn), [[1], ["1"], ["last"], []]);
    });

    scene(
      "is not disturbed by progress that comes after its request has finished",
      async ({ url, server }) => {
        const old = await openSession(url);
        const finished = await old.open("tools/call", JOB);
        const call = await server.next("job");
        call.say("done");
        assert.equal(textOf(await finished.done), "done");
        const late = () => call.notify("progress", { ...call.params._meta, progress: 9 });
        late();
        await call.session.sync();

        const running = await old.open("tools/call", { name: "job", _meta: { progressToken: "next" } });
        const next = await server.next("job");
        late();
        next.notify("progress", { ...next.params._meta, progress: 1 });
        next.say("undisturbed");
        assert.deepEqual((await running.done).replies.map(textOf), ["undisturbed"]);
        assert.deepEqual(
          progressOn(running).filter(({ progressToken }) => progressToken === "next"),
          [{ progressToken: "next", progress: 1 }],
        );
        assert.equal(textOf(await old.callTool("where")), "legacy 0");
      },
    );

    scene("need not answer its server's ping, even while it thinks", async ({ url, server }) => {
      const old = await openSession(url);
      const stream = await old.open("tools/call", { name: "ask" });
      const { id } = await stream.next("elicitation/create");
      assert.deepEqual((await (await server.next("ask")).request("ping").answer).result, {});
      await old.send({ id, result: accept("at last") });
      assert.equal(textOf(await stream.done), "at last");
      assert.ok(!stream.events.entries.some(({ method }) => method === "ping"));
    });

    scene("is served if it accepts anything or only JSON, or names a charset", async ({ url, server }) => {
      for (const headers of [
        { accept: "*/*" },
        { accept: "application/json" },
        { "content-type": "application/json; charset=utf-8" },
      ]) {
        const old = await openSession(url, { headers });
        const calling = old.request("tools/call", JOB);
        const call = await server.next("job");
        call.notify("progress", { ...call.params._meta, progress: 1 });
        call.say("done");
        const served = await calling;
        assert.equal(textOf(served), "done");
        if (headers.accept === "application/json")
          assert.equal(served.headers["content-type"], headers.accept);
      }
    });

    scene("survives its server's crash, with its level and subscriptions", async ({ url, server }) => {
      const old = await openSession(url);
      const stream = await old.get();
      await old.request("logging/setLevel", { level: "error" });
      for (const uri of ["note:1", "note:2"]) await old.request("resources/subscribe", { uri });
      await old.request("resources/unsubscribe", { uri: "note:2" });
      const asking = await old.open("tools/call", { name: "ask" });
      const { id } = await asking.next("elicitation/create");
      await server.live[0].crash();
      assert.equal((await asking.done).error.data.exitCode, 3);

      await stream.next("notifications/tools/list_changed");
      await old.send({ id, result: accept("for the dead") });
      assert.equal(textOf(await old.callTool("where")), "legacy 1");
      const replayed = server.received.entries.filter(({ session }) => session.number === 1);
      assert.deepEqual(replayed.map(({ method, params }) => [method, params]).slice(0, -1), [
        ["initialize", greeting()],
        ["notifications/initialized", undefined],
        ["logging/setLevel", { level: "error" }],
        ["resources/subscribe", { uri: "note:1" }],
      ]);
      server.live[0].notify("resources/updated", { uri: "note:1" });
      await stream.next(UPDATED);
    });

    scene("cancels nothing by disconnecting, and resumes from Last-Event-ID", async ({ url, server }) => {
      const old = await openSession(url);
      const stream = await old.open("tools/call", JOB);
      const other = await old.open("tools/call", { name: "job", _meta: { progressToken: "other" } });
      const [call, otherCall] = [await server.next("job"), await server.next("job")];
      const progress = (progress: number) => call.notify("progress", { ...call.params._meta, progress });
      progress(1);
      const { eventId } = await stream.next(PROGRESS);
      stream.close();
      progress(2);
      otherCall.say("other");
      await other.done;

      const resumed = await old.get(eventId);
      assert.deepEqual((await resumed.next(PROGRESS)).params, { progressToken: "p", progress: 2 });
      resumed.close();
      call.say("done");
      await call.session.sync();
      const last = await old.get(resumed.events.entries.at(-1).eventId);
      assert.equal(textOf(await last.done), "done");
      assert.equal(last.events.entries.length, 1);
      assert.deepEqual(server.seen("notifications/cancelled"), []);
    });

    scene("can resume a call that has said nothing yet, from the priming event", async ({ url, server }) => {
      const old = await openSession(url);
      const stream = await old.open("tools/call", JOB);
      const { eventId } = await stream.events.next();
      stream.close();
      (await server.next("job")).say("done");
      assert.equal(textOf(await (await old.get(eventId)).done), "done");
    });

    scene("misses nothing on the GET stream while it reconnects", async ({ url, server }) => {
      const old = await openSession(url);
      const update = (uri: string) => server.live[0].notify("resources/updated", { uri });
      const first = await old.get();
      update("note:1");
      const { eventId } = await first.next(UPDATED);
      update("note:2");
      await server.live[0].sync();
      const second = await old.get(eventId);
      await first.done;
      update("note:3");
      assert.deepEqual(
        [await second.next(UPDATED), await second.next(UPDATED)].map(({ params }) => params.uri),
        ["note:2", "note:3"],
      );
    });

    scene("cancels with a notification, under the mapped id, and gets no reply", async ({ url, server }) => {
      const old = await openSession(url);
      const [cancelled, kept] = [
        await old.open("tools/call", JOB, "1"),
        await old.open("tools/call", JOB, 1),
      ];
      const calls = [await server.next("job"), await server.next("job")];
      assert.equal((await old.request("ping", {}, 1)).status, 400);
      await old.send({ method: "notifications/cancelled", params: { requestId: "1" } });
      assert.equal((await server.next("notifications/cancelled")).params.requestId, calls[0].id);
      for (const call of calls) call.say("done");
      assert.deepEqual((await cancelled.done).replies, []);
      assert.equal((await kept.done).replies[0].id, 1);
    });

    for (const era of ["legacy", "modern"] as const) {
      scene(
        `may send batches to a ${era} server at 2025-03-26, and at no other revision`,
        { era },
        async ({ url, server }) => {
          const call = (id: unknown) => ({
            jsonrpc: "2.0",
            id,
            method: "tools/call",
            params: { name: "where" },
          });
          const note = { jsonrpc: "2.0", method: "notifications/acme" };
          const old = await openSession(url, { revision: "2025-03-26" });
          const { replies } = await (
            await old.post([call("a"), note, call(2), { jsonrpc: "2.0", id: 3, method: "ping" }])
          ).done;
          assert.deepEqual(
            new Set(replies.map(({ id, result }: Wire) => result && id)),
            new Set(["a", 2, 3]),
          );
          assert.deepEqual([(await old.post([note])).status, (await old.post([])).status], [202, 400]);
          const later = await openSession(url, { revision: "2025-06-18" });
          assert.equal((await later.post([call(1)])).status, 400);
          assert.equal(server.seen("where").length, 2);
        },
      );
    }

    scene(
      "gets the server's refusal of initialize, and leaves no process",
      { on: { initialize: ({ fail }) => fail(-32602, "Go away", { supported: ["2024-11-05"] }) } },
      async ({ url, server }) => {
        const { error } = await initialize(url);
        assert.deepEqual(error, { code: -32602, message: "Go away", data: { supported: ["2024-11-05"] } });
        await (await server.next("initialize")).session.ended;
      },
    );

    scene(
      "is refused without its session, on another server's path, or with an unknown version",
      async ({ url }) => {
        const { headers } = await openSession(url);
        const status = async (to: string, headers: object) =>
          (await exchange(to, "POST", headers, { jsonrpc: "2.0", id: 1, method: "ping" })).status;
        assert.equal(await status(url, {}), 400);
        assert.equal(await status(url, { ...headers, "mcp-session-id": "unknown" }), 404);
        assert.equal(await status(new URL("s0", url).href, headers), 404);
        assert.equal(await status(url, { ...headers, "mcp-protocol-version": "1999-01-01" }), 400);
        assert.equal(await status(url, { "mcp-session-id": headers["mcp-session-id"] }), 200);
      },
    );
  });

  scenes("that reconnects all day and never sends DELETE", { limits: { sessions: 3 } }, (scene) => {
    for (const streams of [true, false]) {
      scene(
        `${streams ? "with" : "without"} a GET stream keeps the processes bounded, and spares a client that stayed`,
        async ({ url, server }) => {
          const stayed = await openSession(url);
          await stayed.get();
          for (let visit = 0; visit < 6; visit++) {
            const old = await openSession(url);
            const stream = streams ? await old.get() : undefined;
            textOf(await old.callTool("where"));
            stream?.close();
          }
          assert.ok(server.started.entries.every(({ beside }) => beside.length < 3));
          assert.equal(textOf(await stayed.callTool("where")), "legacy 0");
        },
      );
    }
  });

  scenes("among callers", { ...CALLERS, limits: { clientSessionsPerCaller: 5 } }, (scene) => {
    scene(
      "keeps its sessions on a modern server bounded, at its own cost only",
      { era: "modern", over: "http", capabilities: { tools: {} } },
      async ({ url }) => {
        const bobs = await openSession(url, { headers: { "x-user": "bob" } });
        const anns = [];
        for (let visit = 0; visit < 20; visit++)
          anns.push(await openSession(url, { headers: { "x-user": "ann" } }));
        const statuses = await Promise.all(anns.map(async (old) => (await old.request("ping")).status));
        assert.deepEqual(statuses, [...Array(15).fill(404), ...Array(5).fill(200)]);
        textOf(await bobs.callTool("where"));
        assert.equal((await exchange(url, "DELETE", { ...bobs.headers, "x-user": "ann" })).status, 404);
      },
    );
  });

  scenes("that is idle", { timeouts: { idleMs: 3000 } }, (scene) => {
    scene("loses its session and its process, unless its stream is open", async ({ url, server }) => {
      const listening = await openSession(url);
      await listening.get();
      const idle = await openSession(url);
      await server.live[1].ended;
      // Asking the session itself would keep it alive.
      await gaugeReaches({ url }, "client_sessions", 1);
      assert.equal((await idle.request("ping")).status, 404);
      assert.equal(textOf(await listening.callTool("where")), "legacy 0");
    });
  });
});
