// Requirements of the specification that the conformance suite does not test.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { describe, test } from "node:test";
import { say, type Wire } from "../../servers/conformance/fixture.ts";
import { CAPABILITIES, formOf, INFO } from "../../servers/puppet/puppet.ts";
import { startBridge } from "../../support/bridge.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { MODERN_META, modernClient } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";
import { accept, retryOf } from "../../support/questions.ts";
import { CALLERS, type Scene, scenes } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";
import { RELATED, taskOf, WITH_TASKS } from "../../support/task-client.ts";

const ANN = { headers: { "x-user": "ann" } };
const ASK = { name: "ask" };
const TASKS = { cancel: {}, requests: { tools: { call: {} } } };
const TASK_ONLY = { name: "job", execution: { taskSupport: "required" } };
const RUNS_TASKS = { capabilities: { ...CAPABILITIES, tasks: TASKS }, tools: [TASK_ONLY] };
const DONE = { resultType: "complete", ...say("done") };
const ANSWERS_CALLS = { "tools/call": (call: Wire) => call.reply(DONE) };

function mirroring(type: string) {
  return { name: "job", inputSchema: { type: "object", properties: { at: { type, "x-mcp-header": "At" } } } };
}

/** Has a legacy server's task ask a question. */
async function askInTask({ as, server }: Scene) {
  const client = as("ann", WITH_TASKS);
  const creating = client.callTool("job");
  (await server.next("job")).reply({ task: { taskId: "own", status: "working", ttl: 600_000 } });
  const task = taskOf(client, await creating);
  const params = { ...formOf("Which word?"), _meta: { [RELATED]: { taskId: "own" } } };
  const question = (await server.next("tasks/result")).request("elicitation/create", params);
  await task.reach("input_required");
  return { task, question };
}

describe("the specification", { timeout: 180_000 }, () => {
  scenes("as a modern server", CALLERS, (scene) => {
    scene("a question is not repeated to a retry that lacks its capability", async ({ client }) => {
      const parked = await client.request("tools/call", ASK);
      const retry = await client.request("tools/call", retryOf(ASK, parked, {}), { capabilities: {} });
      assert.deepEqual([retry.status, retry.error?.code], [400, -32021], retry.text);
    });

    scene(
      "a task is not replayed to a retry that lacks the extension",
      { settings: { taskAfterMs: 1500 } },
      async ({ client, server }) => {
        const calling = client.request("tools/call", { name: "job" });
        (await server.next("job")).elicit("Which word?");
        const retry = retryOf({ name: "job" }, await calling, "yes");
        taskOf(client, await client.request("tools/call", retry, WITH_TASKS));
        const again = await client.request("tools/call", retry);
        assert.deepEqual([again.status, again.error?.code], [400, -32021], again.text);
      },
    );

    for (const era of ["legacy", "modern"] as const) {
      const unannounced = { era, capabilities: { tools: {} }, on: ANSWERS_CALLS };

      scene(
        `Mcp-Param headers are checked against the schema that a ${era} server last listed`,
        { ...unannounced, tools: [{ name: "job" }] },
        async ({ client, server }) => {
          await client.callTool("job");
          server.script.tools = [mirroring("string")];
          await until(async () => (await client.request("tools/list")).text.includes("x-mcp-header"));
          const call = await client.callTool("job", { at: "east" }, { headers: { "mcp-param-at": "west" } });
          assert.deepEqual([call.status, call.error?.code], [400, -32020], call.text);
        },
      );

      scene(
        `no Mcp-Param header is demanded that a ${era} server no longer lists`,
        { ...unannounced, tools: [mirroring("string")] },
        async ({ client, server }) => {
          await client.callTool("job");
          server.script.tools = [{ name: "job" }];
          await until(async () => !(await client.request("tools/list")).text.includes("x-mcp-header"));
          const call = await client.callTool("job", { at: "east" });
          assert.equal(call.status, 200, call.text);
        },
      );
    }

    scene(
      "an Mcp-Param header that differs from its integer beyond the safe range is refused",
      { tools: [mirroring("integer")], on: ANSWERS_CALLS },
      async ({ client }) => {
        const _meta = MODERN_META;
        const params = `{"name":"job","arguments":{"at":9007199254740993},"_meta":${JSON.stringify(_meta)}}`;
        const body = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":${params}}`;
        const call = await client.callTool(
          "job",
          {},
          { body, headers: { "mcp-param-at": "9007199254740992" } },
        );
        assert.deepEqual([call.status, call.error?.code], [400, -32020], call.text);
      },
    );

    scene("a modern request in a legacy session's batch is not run without its headers", async (it) => {
      const session = await openSession(it.url, { ...ANN, revision: "2025-03-26" });
      const _meta = MODERN_META;
      const request = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "where", _meta } };
      const { status, text } = await (await session.post([request])).done;
      assert.deepEqual([status, it.server.seen("where").length], [400, 0], text);
    });

    scene("a removed task method is not found, on a modern server too", { era: "modern" }, async (it) => {
      it.server.script.on = { "tasks/list": (list) => list.fail(-32601, "Method not found") };
      const list = await it.client.request("tasks/list", {}, WITH_TASKS);
      assert.deepEqual([list.status, list.error?.code], [404, -32601], list.text);
    });

    scene(
      "a poll without the extension is told so, on a modern server too",
      { era: "modern" },
      async (it) => {
        const poll = await it.client.request("tasks/get", { taskId: "any" });
        assert.deepEqual([poll.status, poll.error?.code], [400, -32021], poll.text);
      },
    );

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

  scenes("as a modern client", CALLERS, (scene) => {
    const task = { taskId: "own", createdAt: "2026-01-01T00:00:00Z", ttlMs: null, pollIntervalMs: 50 };

    scene(
      "a task is no valid answer to anything but a tool call",
      {
        era: "modern",
        on: {
          "prompts/get": (get) => get.reply({ ...task, resultType: "task", status: "working" }),
          "tasks/get": (poll) =>
            poll.reply({ ...task, resultType: "complete", status: "completed", result: { messages: [] } }),
        },
      },
      async ({ url }) => {
        const { error, text } = await (await openSession(url, ANN)).request("prompts/get", { name: "p" });
        assert.equal(error?.data?.reason, "upstream_invalid", text);
      },
    );
  });

  scenes("as a legacy server", CALLERS, (scene) => {
    scene("the revision that a session agrees on is one that its requests may name", async ({ url }) => {
      // The official SDK's servers accept this revision.
      const session = await openSession(url, { ...ANN, revision: "2024-10-07" });
      const ping = await session.request("ping");
      assert.equal(ping.status, 200, `${session.hello.protocolVersion}: ${ping.text}`);
    });

    scene("a POST whose request is cancelled at once still gets JSON or a stream", async ({ url }) => {
      const session = await openSession(url, { ...ANN, revision: "2025-03-26" });
      const { status, headers } = await session.post([
        { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "job" } },
        { jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: 1 } },
      ]);
      assert.deepEqual([status, headers["content-type"]], [200, "text/event-stream"]);
    });

    scene("a notification with bad params gets no response", async ({ url }) => {
      const session = await legacySession("websocket", url, ANN);
      await session.send({ method: "notifications/cancelled", params: { requestId: 9, _meta: null } });
      await session.request("ping");
      await session.close();
      assert.deepEqual(session.strays, []);
    });
  });

  scenes("as a legacy server at its limit of calls", { limits: { calls: 1, callsPerCaller: 1 } }, (scene) => {
    for (const era of ["legacy", "modern"] as const) {
      scene(`a ping is answered, in front of a ${era} server`, { era }, async ({ url, server }) => {
        const session = await openSession(url);
        void session.callTool("job");
        await server.next("job");
        const ping = await session.request("ping");
        await session.delete();
        assert.deepEqual(ping.result, {}, ping.text);
      });
    }
  });

  scenes("as a legacy client", CALLERS, (scene) => {
    scene("the answer to a task's question names the task", RUNS_TASKS, async (it) => {
      const { task, question } = await askInTask(it);
      await task.send("update", { inputResponses: { [question.key]: accept("yes") } });
      const { result, line } = await question.answer;
      assert.deepEqual(result._meta?.[RELATED], { taskId: "own" }, line);
    });

    scene(
      "a tool that has been listed as task-only is called as a task",
      { capabilities: { tools: {}, tasks: TASKS }, on: ANSWERS_CALLS },
      async ({ client, server }) => {
        await client.callTool("other");
        server.script.tools = [TASK_ONLY];
        await until(async () => (await client.request("tools/list")).result.tools.length);
        await client.callTool("job");
        const { params, line } = await server.next("job");
        assert.ok(params.task, line);
      },
    );

    scene("an elicitation in a mode that was not declared is -32602", async ({ client, server }) => {
      const calling = client.callTool("job", {}, { capabilities: { elicitation: {} } });
      const visit = { mode: "url", elicitationId: "e", url: "https://example.test/", message: "Sign in" };
      const { error, line } = await (await server.next("job")).request("elicitation/create", visit).answer;
      await calling;
      assert.equal(error?.code, -32602, line);
    });

    scene(
      "a sampled message has one block for a server whose revision has no more",
      {
        on: {
          initialize: (hello) =>
            hello.reply({ protocolVersion: "2025-06-18", capabilities: CAPABILITIES, serverInfo: INFO }),
        },
      },
      async ({ client, server }) => {
        const block = { type: "text", text: "Roses" };
        const sampled = { role: "assistant", model: "m", content: [block] };
        const calling = client.converse("tools/call", { name: "job" }, () => sampled);
        const call = await server.next("job");
        const { result } = await call.request("sampling/createMessage", { messages: [], maxTokens: 9 })
          .answer;
        call.say("done");
        await calling;
        assert.deepEqual(result.content, block);
      },
    );
  });

  test("as a legacy client, a 404 leads to a new session whatever its body says", async (t) => {
    let sessions = 0;
    let known: string | undefined;
    const server = createServer(async (request, response) => {
      if (request.method !== "POST") return void response.writeHead(405).end();
      const { id, method, params }: Wire = await json(request);
      const send = (status: number, body: object) =>
        response
          .writeHead(status, { "content-type": "application/json", "mcp-session-id": known ?? "" })
          .end(JSON.stringify({ jsonrpc: "2.0", id, ...body }));
      if (method === "initialize") {
        known = `session-${++sessions}`;
        send(200, {
          result: { protocolVersion: params.protocolVersion, capabilities: {}, serverInfo: INFO },
        });
      } else if (request.headers["mcp-session-id"] !== known) {
        send(404, { error: { code: -32603, message: "Session not found" } });
      } else if (id === undefined) response.writeHead(202).end();
      else send(200, { result: say("done") });
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`;
    const bridge = await startBridge({ args: ["--upstream", url, "--era", "legacy"] });
    t.after(async () => {
      await bridge.stop();
      server.close().closeAllConnections();
    });

    const client = modernClient(bridge.url);
    assert.ok((await client.callTool("job")).result);
    known = undefined;
    // This one may have run, and so may fail.
    await client.callTool("job");
    const later = await client.callTool("job");
    assert.deepEqual([Boolean(later.result), sessions], [true, 2], later.text);
  });
});
