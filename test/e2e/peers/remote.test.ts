// A remote server that is down, restarts or forgets its session. No call runs twice.

import assert from "node:assert/strict";
import { CAPABILITIES } from "../../servers/puppet/puppet.ts";
import { MODERN, modernClient } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";
import { retryOf } from "../../support/questions.ts";
import { type Scene, scenes, textOf } from "../../support/scenes.ts";
import { initialize, openSession } from "../../support/session-client.ts";

const CLIENTS = { modern: async ({ client }: Scene) => client, legacy: ({ url }: Scene) => openSession(url) };

scenes("a remote server", {}, (scene) => {
  for (const [clientEra, connect] of Object.entries(CLIENTS)) {
    for (const era of ["legacy", "modern"] as const) {
      const pair = `${clientEra} client, ${era} server`;

      scene(
        `${pair}: is served once it is up, after being down at the start`,
        { era, over: "down" },
        async (it) => {
          const status = async (path: string) => (await fetch(new URL(path, it.url))).status;
          const { error } = await (clientEra === "modern" ? it.client.callTool("where") : initialize(it.url));
          assert.deepEqual(
            [error.code, error.data.reason, error.data.retryable],
            [-32603, "upstream_unavailable", true],
          );
          assert.match(error.message, new RegExp(`"${it.name}"`));
          assert.deepEqual([await status("/readyz"), await status(`/readyz/${it.name}`)], [200, 503]);
          await it.remote.start();
          assert.match(textOf(await (await connect(it)).callTool("where")), new RegExp(era));
          await until(async () => (await status(`/readyz/${it.name}`)) === 200);
        },
      );

      scene(
        `${pair}: a restart fails the running call for good, and the next one works`,
        { era, over: "http" },
        async (it) => {
          const client = await connect(it);
          const running = client.callTool("job");
          await it.server.next("job");
          await it.remote.stop();
          assert.equal((await running).error.data.retryable, false);
          assert.equal((await client.callTool("where")).error.data.retryable, true);
          await it.remote.start();
          assert.match(textOf(await client.callTool("where")), new RegExp(era));
          assert.deepEqual([it.server.seen("job").length, it.server.seen("where").length], [1, 1]);
        },
      );

      scene(
        `${pair}: an error page is one error with its status, and the session goes on`,
        { era, over: "http" },
        async (it) => {
          const client = await connect(it);
          const before = textOf(await client.callTool("where"));
          for (const status of [403, 502]) {
            it.remote.outage = status;
            const { error } = await client.callTool("where");
            assert.equal(error.code, -32603);
            assert.match(error.message, new RegExp(String(status)));
          }
          it.remote.outage = undefined;
          assert.equal(textOf(await client.callTool("where")), before);
        },
      );
    }

    for (const over of ["sse", "websocket"] as const) {
      scene(
        `${clientEra} client: a stream that drops on ${over} fails its call, and the next gets a new handshake`,
        { over },
        async (it) => {
          const client = await connect(it);
          const running = client.callTool("job");
          const { session } = await it.server.next("job");
          session.drop();
          const { reason, retryable } = (await running).error.data;
          assert.deepEqual([reason, retryable], ["upstream_closed", false]);
          textOf(await client.callTool("where"));
          const next = (await it.server.next("where")).session;
          const heard = it.server.received.entries.filter((message) => message.session === next);
          assert.notEqual(next, session);
          assert.deepEqual(
            heard.slice(0, 2).map(({ method }) => method),
            ["initialize", "notifications/initialized"],
          );
          assert.equal(it.server.seen("job").length, 1);
        },
      );
    }

    for (const status of [404, 400]) {
      scene(
        `${clientEra} client: a forgotten session (${status}) costs one handshake, and each call runs once`,
        { over: "http" },
        async (it) => {
          const client = await connect(it);
          assert.equal(textOf(await client.callTool("where")), "legacy 0");
          it.remote.unknownSession = status;
          it.remote.forget();
          const replies = await Promise.all([1, 2, 3, 4, 5].map((n) => client.callTool("where", { n })));
          assert.deepEqual(replies.map(textOf), Array(5).fill("legacy 1"));
          assert.deepEqual([it.server.seen("initialize").length, it.server.seen("where").length], [2, 6]);
        },
      );
    }

    scene(
      `${clientEra} client: a call that was running when the session was forgotten is not sent again`,
      { over: "http" },
      async (it) => {
        const client = await connect(it);
        const running = client.callTool("job");
        await it.server.next("job");
        it.remote.forget();
        assert.equal(textOf(await client.callTool("where")), "legacy 1");
        assert.equal((await running).error.data.retryable, false);
        assert.equal(it.server.seen("job").length, 1);
      },
    );

    scene(
      `${clientEra} client: a server that forgets every session gets one resend, and no more`,
      { over: "http" },
      async (it) => {
        const client = await connect(it);
        await client.callTool("where");
        it.server.script.on = { "notifications/initialized": it.remote.forget };
        it.remote.forget();
        assert.equal((await client.callTool("where")).error.data.reason, "session_expired");
        assert.equal(it.server.seen("initialize").length, 2);
      },
    );
  }

  scene(
    "an answer that finds the session forgotten fails its call, which does not run again",
    { over: "http" },
    async ({ client, server, remote }) => {
      const parked = await client.request("tools/call", { name: "ask" });
      remote.forget();
      const { error } = await client.request("tools/call", retryOf({ name: "ask" }, parked, "late"));
      assert.equal(error.data.retryable, false);
      assert.equal(server.seen("ask").length, 1);
    },
  );

  const runsTasks = {
    over: "http" as const,
    capabilities: { ...CAPABILITIES, tasks: { requests: { tools: { call: {} } } } },
    tools: [{ name: "job", execution: { taskSupport: "required" } }],
  };
  scene("a task is not started again if its server then forgets the session", runsTasks, async (it) => {
    const calling = it.client.callTool("job");
    const call = await it.server.next("job");
    it.server.script.on = { "tools/call": ({ say }) => say("ran twice") };
    it.remote.forget();
    call.reply({ task: { taskId: "t", status: "working", ttl: 60_000 } });
    const { error, text } = await calling;
    assert.equal(error?.data.retryable, false, text);
    assert.equal(it.server.seen("job").length, 1);
  });
});

scenes("each hop", { auth: { tokens: { ann: "anns-token" } } }, (scene) => {
  for (const era of ["legacy", "modern"] as const) {
    scene(
      `has its own headers toward a ${era} server`,
      { era, over: "http", settings: { headers: { "X-Key": "k" } } },
      async ({ url, server }) => {
        const headers = { authorization: "Bearer anns-token", cookie: "a=b" };
        textOf(await modernClient(url, { headers }).callTool("where"));
        const old = await openSession(url, { headers, revision: "2025-06-18" });
        textOf(await old.callTool("where"));
        const sent = server.seen("where").map(({ headers }) => headers);
        assert.deepEqual(
          sent.map((each) => each["mcp-protocol-version"]),
          era === "modern" ? [MODERN, MODERN] : ["2025-11-25", "2025-06-18"],
        );
        for (const each of sent) {
          assert.deepEqual([each.authorization, each.cookie, each["x-key"]], [undefined, undefined, "k"]);
          assert.notEqual(each["mcp-session-id"], old.headers["mcp-session-id"]);
        }
      },
    );
  }
});
