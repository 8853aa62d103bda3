// A merged endpoint as the one entry of a desktop client.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { InMemoryTaskStore } from "@modelcontextprotocol/sdk/experimental/tasks/stores/in-memory.js";
import {
  ElicitRequestSchema,
  ListRootsRequestSchema,
  LoggingMessageNotificationSchema,
} from "@modelcontextprotocol/sdk/types.js";
import { launch } from "../../cli/rig.ts";
import { formOf } from "../../servers/puppet/puppet.ts";
import { stdioBridge } from "../../support/bridge.ts";
import { until } from "../../support/polling.ts";
import { newStateHome } from "../../support/state-directory.ts";
import { cast, SOON } from "./rig.ts";

/** The command of a bridge over these servers. All its runs share a state directory. */
async function entryFor(t, scripts) {
  const { servers, mcpServers } = await cast(t, scripts);
  return { servers, entry: stdioBridge({ config: { mcpServers }, env: { XDG_STATE_HOME: newStateHome() } }) };
}

async function clientOf(t, entry, root = "file:///one") {
  const client = new Client(
    { name: "desk", version: "1" },
    { capabilities: { roots: { listChanged: true } } },
  );
  client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: root }] }));
  await client.connect(new StdioClientTransport({ ...entry, stderr: "ignore" }));
  t.after(() => client.close());
  return Object.assign(client, {
    names: async () => (await client.listTools()).tools.map(({ name }) => name),
  });
}

describe("a merged endpoint on stdio", { concurrency: 2 }, () => {
  test(
    "sends nothing ahead of its own handshake, and answers a script that has closed its input",
    SOON,
    async (t) => {
      let asked: () => void;
      const hasAsked = new Promise((resolve) => {
        asked = resolve;
      });
      async function eager({ session }) {
        session.notify("tools/list_changed");
        session.request("roots/list");
        await session.sync();
        asked();
      }
      const { entry } = await entryFor(t, {
        eager: { on: { "notifications/initialized": eager } },
        slow: { started: () => hasAsked },
      });
      const { child, lines, exited, said } = launch(t, entry.command, entry.args, { env: entry.env });
      const send = (message) => child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
      const sent = () => lines.filter((line) => line.includes('"jsonrpc"')).map((line) => JSON.parse(line));
      const clientInfo = { name: "script", version: "1" };
      send({
        id: "hello",
        method: "initialize",
        params: { protocolVersion: "2025-11-25", capabilities: { roots: {} }, clientInfo },
      });
      await said(/"id":"hello"/);
      assert.deepEqual(
        sent().map(({ id }) => id),
        ["hello"],
      );
      send({ method: "notifications/initialized" });
      await said(/roots\/list/);
      send({ id: "call", method: "tools/call", params: { name: "slow__where" } });
      child.stdin.end();
      await exited;
      assert.match(sent().find(({ id }) => id === "call").result.content[0].text, /^legacy/);
    },
  );

  test(
    "remembers the tools that a server has for the client's roots, for those roots alone",
    SOON,
    async (t) => {
      const on = {
        async "notifications/initialized"({ session }) {
          const { result } = await session.request("roots/list").answer;
          session.tools = [{ name: result.roots[0].uri.split("/").at(-1), inputSchema: { type: "object" } }];
          session.notify("tools/list_changed");
        },
        "tools/list": ({ reply, session }) => reply({ tools: session.tools ?? [] }),
      };
      const { entry, servers } = await entryFor(t, { project: { on }, plain: { tools: [{ name: "any" }] } });
      async function startsFor(root) {
        const client = await clientOf(t, entry, `file:///${root}`);
        await until(async () => `${await client.names()}` === `project__${root},plain__any`);
        await client.close();
        return [servers.project, servers.plain].map(({ started }) => started.entries.length);
      }
      assert.deepEqual(await startsFor("one"), [1, 1]);
      assert.deepEqual(await startsFor("one"), [1, 1]);
      assert.deepEqual(await startsFor("two"), [2, 1]);
    },
  );

  test("gives the v1 client its lists, whatever one server has in them", SOON, async (t) => {
    const object = (a) => ({ type: "object", properties: { a } });
    const tools = [
      { name: "dangling", outputSchema: object({ $ref: "#/$defs/gone" }) },
      { name: "pattern", outputSchema: object({ type: "string", pattern: "(?i)a" }) },
      { name: "draft3", outputSchema: object({ type: "string", required: true }) },
      { name: "array", outputSchema: { type: "array" } },
      { name: "boolean", inputSchema: object(true) },
      { name: "icon", icons: [{ src: "data:,", sizes: "48x48" }] },
      { name: "sound", outputSchema: object({ type: "string" }) },
    ];
    const resources = [
      { name: "dated", uri: "a://dated", annotations: { lastModified: "2026-01-01 10:00" } },
      { name: "sound", uri: "a://sound", annotations: { lastModified: "2026-01-01T10:00:00Z", priority: 1 } },
    ];
    const client = await clientOf(
      t,
      (await entryFor(t, { a: { tools, resources }, b: { tools: [] } })).entry,
    );
    await until(async () => (await client.names()).length > 0);
    const listed = (await client.listTools()).tools;
    assert.equal(`${listed.map(({ name }) => name.slice(3))}`, "dangling,pattern,draft3,array,boolean,sound");
    assert.deepEqual(
      listed.flatMap(({ outputSchema }) => outputSchema ?? []),
      [tools[6].outputSchema],
    );
    assert.deepEqual((await client.listResources()).resources, [resources[1]]);
  });

  test("tells only the server that asked how far the client has got", SOON, async (t) => {
    const { entry, servers } = await entryFor(t, { asks: {}, other: {} });
    const client = await clientOf(t, entry);
    client.setRequestHandler(ListRootsRequestSchema, async ({ params }, { sendNotification }) => {
      await sendNotification({ method: "notifications/progress", params: { ...params._meta, progress: 1 } });
      return { roots: [] };
    });
    for (const name of ["asks__where", "other__where"]) await client.callTool({ name });
    await servers.asks.live[0].request("roots/list", { _meta: { progressToken: 7 } }).answer;
    await client.callTool({ name: "other__where" });
    const heard = Object.values(servers).map((server) => server.seen("notifications/progress").length);
    assert.deepEqual(heard, [1, 0]);
  });

  test("shows a task of the client's only to the server that it runs for", SOON, async (t) => {
    const { entry, servers } = await entryFor(t, { asks: {}, other: {} });
    const tasks = { list: {}, cancel: {}, requests: { elicitation: { create: {} } } };
    const taskStore = new InMemoryTaskStore();
    t.after(() => taskStore.cleanup());
    const client = new Client(
      { name: "desk", version: "1" },
      { capabilities: { elicitation: {}, tasks }, taskStore },
    );
    let finish: () => Promise<void>;
    client.setRequestHandler(ElicitRequestSchema, async (_request, extra) => {
      const task = await extra.taskStore.createTask({});
      finish = () =>
        extra.taskStore.storeTaskResult(task.taskId, "completed", {
          action: "accept",
          content: { word: "secret" },
        });
      return { task };
    });
    await client.connect(new StdioClientTransport({ ...entry, stderr: "ignore" }));
    t.after(() => client.close());
    for (const name of ["asks__where", "other__where"]) await client.callTool({ name });
    const [asks, other] = Object.values(servers).map(
      ({ live }) =>
        (method, params?) =>
          live[0].request(method, params).answer,
    );

    const { taskId } = (await asks("elicitation/create", { ...formOf("Which word?"), task: {} })).result.task;
    await finish();
    assert.equal((await asks("tasks/result", { taskId })).result.content.word, "secret");
    assert.deepEqual(
      (await asks("tasks/list")).result.tasks.map((task) => task.taskId),
      [taskId],
    );

    assert.deepEqual((await other("tasks/list")).result.tasks, []);
    for (const method of ["tasks/get", "tasks/result", "tasks/cancel"]) {
      assert.match((await other(method, { taskId })).error.message, /no such task/);
    }
    const heard = Object.values(servers).map((server) => server.seen("notifications/tasks/status").length);
    assert.deepEqual(heard, [1, 0]);
  });

  test(
    "carries a log level, logs, progress and a cancellation, to and from servers of both eras",
    SOON,
    async (t) => {
      const { entry, servers } = await entryFor(t, { old: {}, new: { era: "modern" } });
      const client = await clientOf(t, entry);
      const heard = [];
      client.setNotificationHandler(LoggingMessageNotificationSchema, ({ params }) =>
        heard.push(params.data),
      );
      await client.setLoggingLevel("debug");
      for (const [name, server] of Object.entries(servers)) {
        const stop = new AbortController();
        const options = { signal: stop.signal, onprogress: ({ message }) => heard.push(message) };
        const cancelled = assert.rejects(client.callTool({ name: `${name}__slow` }, undefined, options));
        const { id, params, notify } = await server.next("slow");
        notify("message", { level: "debug", data: `${name} logs` });
        notify("progress", {
          progressToken: params._meta.progressToken,
          progress: 1,
          message: `${name} works`,
        });
        await until(() => heard.includes(`${name} logs`) && heard.includes(`${name} works`));
        stop.abort();
        await cancelled;
        assert.equal((await server.next("notifications/cancelled")).params.requestId, id);
      }
      assert.equal(servers.old.seen("logging/setLevel")[0].params.level, "debug");
    },
  );
});
