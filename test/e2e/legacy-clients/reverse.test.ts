// The official legacy client, through the built program, to a modern-only server on the official SDK.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { createServer } from "node:http";
import { pipeline, Readable } from "node:stream";
import { after, before, describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import {
  CallToolResultSchema,
  CreateMessageRequestSchema,
  CreateTaskResultSchema,
  ElicitRequestSchema,
  ListRootsRequestSchema,
} from "@modelcontextprotocol/sdk/types.js";
import { createMcpHandler, inputRequired, ResourceNotFoundError, Server } from "@modelcontextprotocol/server";
import { form, sample, say, text } from "../../servers/conformance/fixture.ts";
import { startBridge, stdioBridge } from "../../support/bridge.ts";

const REVISIONS = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const RELATED_TASK = "io.modelcontextprotocol/related-task";
const UPDATED = "notifications/resources/updated";
const NAME = form("Name?", { name: { type: "string" } });
const AUDIO = { type: "audio", data: "AAAA", mimeType: "audio/wav" };
const LINK = { type: "resource_link", uri: "note:1", name: "first" };

/** Between the tests and the server's tools. */
const served = new EventEmitter();

const asks = (inputRequests) => ({
  run: (_, { inputResponses }) =>
    inputResponses ? say(JSON.stringify(inputResponses)) : inputRequired({ inputRequests }),
});
const gives = (outputSchema, structuredContent) => ({
  outputSchema,
  run: () => ({ content: [text("see the structure")], structuredContent }),
});
const TOOLS = {
  name: asks({ name: NAME }),
  three: asks({ name: NAME, poem: sample("Rhyme"), roots: { method: "roots/list" } }),
  poem: asks({
    poem: {
      method: "sampling/createMessage",
      params: { messages: [{ role: "user", content: [text("a"), text("b")] }], maxTokens: 9 },
    },
  }),
  visit: asks({ visit: inputRequired.elicitUrl({ message: "Sign in", url: "https://example.test/" }) }),
  steps: {
    run(_, request) {
      const state = request.requestState() ?? "";
      return state.length < 3 ? inputRequired({ requestState: `${state}é` }) : say(state);
    },
  },
  nags: { run: () => inputRequired({ inputRequests: { name: NAME } }) },
  stalls: { run: () => inputRequired({ requestState: "later" }) },
  chatty: {
    async run(_, { _meta, log, notify }) {
      // The SDK's client drops progress that it reads together with the result.
      const seen = once(served, "progress seen");
      await log("debug", "whisper");
      await notify({
        method: "notifications/progress",
        params: { progressToken: _meta.progressToken, progress: 1 },
      });
      await log("error", "shout");
      await seen;
      return say("done");
    },
  },
  hangs: {
    async run(_, { signal }) {
      served.emit("hanging", signal);
      await once(signal, "abort");
      return say("too late");
    },
  },
  media: { run: () => ({ content: [AUDIO, LINK] }) },
  routed: {
    inputSchema: {
      type: "object",
      properties: { region: { type: "string", "x-mcp-header": "Region" }, any: true },
    },
    run: ({ region }) => say(region),
  },
  tree: gives(
    {
      type: "array",
      items: { anyOf: [{ $ref: "#/$defs/n" }, { $ref: "#" }] },
      $defs: { n: { type: "number" } },
    },
    [1, [2]],
  ),
  maybe: gives({ type: ["object", "null"] }, { a: 1 }),
  pair: gives({ type: "array", prefixItems: [{ type: "string" }], items: false }, ["a"]),
};

function modernServer() {
  const capabilities = { logging: {}, tools: { listChanged: true }, resources: { subscribe: true } };
  const server = new Server({ name: "modern-only", version: "3" }, { capabilities, instructions: "Be kind" });
  server.setRequestHandler("tools/list", () => ({
    tools: Object.entries(TOOLS).map(([name, { run: _, ...tool }]) => ({
      name,
      inputSchema: { type: "object" },
      ...tool,
    })),
  }));
  server.setRequestHandler("tools/call", ({ params }, { mcpReq }) =>
    TOOLS[params.name].run(params.arguments, mcpReq),
  );
  server.setRequestHandler("resources/read", ({ params }) => {
    throw new ResourceNotFoundError(params.uri);
  });
  return server;
}

async function serveModern() {
  const mcp = createMcpHandler(modernServer, { legacy: "reject" });
  const http = createServer(async (request, response) => {
    const left = new AbortController();
    response.on("close", () => left.abort());
    const { method, headers } = request;
    const init = {
      method,
      headers,
      body: method === "POST" ? request : undefined,
      duplex: "half",
      signal: left.signal,
    };
    const answer = await mcp.fetch(new Request(`http://${headers.host}/mcp`, init));
    if (response.destroyed) return;
    response.writeHead(answer.status, Object.fromEntries(answer.headers));
    pipeline(answer.body ?? Readable.from([]), response, () => {});
  });
  await once(http.listen(0, "127.0.0.1"), "listening");
  return { http, notify: mcp.notify, url: `http://127.0.0.1:${http.address().port}/mcp` };
}

/** A client that answers every question, unless `elicit` says otherwise, and records what reaches it. */
async function connect(t, target, { revision = REVISIONS[0], elicit, capabilities } = {}) {
  const streaming = new EventEmitter();
  const transport =
    typeof target === "string"
      ? new StreamableHTTPClientTransport(new URL(target), {
          fetch: (url, init) => fetch(url, init).finally(() => streaming.emit(init.method)),
        })
      : new StdioClientTransport({ ...target, stderr: "ignore" });
  // The SDK always offers its latest revision.
  const send = transport.send.bind(transport);
  transport.send = (message, options) => {
    if (message.method === "initialize") message.params.protocolVersion = revision;
    return send(message, options);
  };
  const client = new Client(
    { name: "desktop", version: "1" },
    { capabilities: capabilities ?? { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} } },
  );
  const questions = [];
  const notes = [];
  const events = new EventEmitter();
  const answer = (schema, reply) =>
    client.setRequestHandler(schema, ({ params }, { signal }) => {
      questions.push(params);
      events.emit("question", params, signal);
      return reply(params);
    });
  if (!capabilities) {
    answer(
      ElicitRequestSchema,
      elicit ?? (({ url }) => ({ action: "accept", content: url ? undefined : { name: "Ada" } })),
    );
    answer(CreateMessageRequestSchema, () => ({ role: "assistant", content: text("Roses"), model: "m" }));
    answer(ListRootsRequestSchema, () => ({ roots: [{ uri: "file:///home" }] }));
  }
  client.fallbackNotificationHandler = async (note) => {
    notes.push(note);
    events.emit("note");
  };
  async function heard(fits) {
    while (!notes.some(fits)) await once(events, "note");
    return notes.find(fits);
  }
  const streams = typeof target === "string" && once(streaming, "GET");
  t.after(() => client.close());
  await client.connect(transport);
  await streams;
  const call = (name, args = {}, options = {}) =>
    client.callTool({ name, arguments: args }, undefined, options);
  const paramsOf = (method) => notes.filter((note) => note.method === method).map(({ params }) => params);
  return { client, transport, call, questions, events, heard, paramsOf };
}

const answersIn = (result) => JSON.parse(result.content[0].text);
const never = () => new Promise(() => {});
const aborted = (signal) => signal.aborted || once(signal, "abort");

describe("a legacy client of a modern-only server", { timeout: 120_000 }, () => {
  const running = {};
  before(async () => {
    running.server = await serveModern();
    running.bridge = await startBridge({ args: ["--upstream", running.server.url, "--roots", "client"] });
  });
  after(async () => {
    await running.bridge?.stop();
    running.server.http.close().closeAllConnections();
  });
  const open = (t, options) => connect(t, running.bridge.url, options);

  for (const revision of REVISIONS) {
    const since = (first) => revision >= first;

    test(`${revision}: the handshake is at the client's revision`, async (t) => {
      const { client, transport } = await open(t, { revision });
      assert.equal(transport.protocolVersion, revision);
      assert.deepEqual(client.getServerVersion(), { name: "modern-only", version: "3" });
      assert.equal(client.getInstructions(), "Be kind");
      assert.equal("tasks" in client.getServerCapabilities(), since("2025-11-25"));
      assert.deepEqual(await client.ping(), {});
    });

    test(`${revision}: content and questions come in forms that the revision has`, async (t) => {
      const { call, questions } = await open(t, { revision });
      const { content, ...rest } = await call("media");
      assert.deepEqual(rest, {});
      assert.deepEqual(
        content.map(({ type }) => type),
        [since("2025-03-26") ? "audio" : "text", since("2025-06-18") ? "resource_link" : "text"],
      );
      assert.equal(answersIn(await call("poem")).poem.content.text, "Roses");
      assert.equal(questions[0].messages.length, since("2025-11-25") ? 1 : 2);
      if (since("2025-06-18")) assert.equal(answersIn(await call("name")).name.content.name, "Ada");
      else await assert.rejects(call("name"), { code: -32603, message: /lacks.*elicitation/ });
    });

    test(`${revision}: schemas that are no objects break neither the list nor a call`, async (t) => {
      const { client, call } = await open(t, { revision });
      assert.deepEqual((await call("maybe")).structuredContent, { result: { a: 1 } });
      assert.equal((await client.listTools()).tools.length, Object.keys(TOOLS).length);
      assert.deepEqual((await call("tree")).structuredContent, { result: [1, [2]] });
      assert.deepEqual((await call("pair")).structuredContent, { result: ["a"] });
      assert.deepEqual((await call("maybe")).structuredContent, { result: { a: 1 } });
    });
  }

  test("a form, a sampling and the roots are answered in one round, over stdio too", async (t) => {
    for (const target of [running.bridge.url, stdioBridge({ args: ["--upstream", running.server.url] })]) {
      const { call } = await connect(t, target);
      assert.deepEqual(answersIn(await call("three")), {
        name: { action: "accept", content: { name: "Ada" } },
        poem: { role: "assistant", content: text("Roses"), model: "m" },
        roots: { roots: [{ uri: "file:///home" }] },
      });
    }
  });

  test("a URL question has an id, which is completed when the call ends", async (t) => {
    const { call, questions, heard } = await open(t);
    assert.deepEqual(answersIn(await call("visit")), { visit: { action: "accept" } });
    const { params } = await heard(({ method }) => method === "notifications/elicitation/complete");
    assert.equal(params.elicitationId, questions[0].elicitationId);
  });

  test("rounds with only state need nothing from the client", async (t) => {
    const { call } = await open(t, { capabilities: {} });
    assert.deepEqual(await call("steps"), say("ééé"));
  });

  test("a server that never stops asking ends in an error", async (t) => {
    const { call } = await open(t);
    const gaveUp = (error) => error.data.reason === "too_many_rounds";
    await Promise.all([assert.rejects(call("nags"), gaveUp), assert.rejects(call("stalls"), gaveUp)]);
  });

  test("a client's error ends the call that asked", async (t) => {
    const { call } = await open(t, { elicit: () => Promise.reject(new Error("No screen")) });
    await assert.rejects(call("name"), (error) => error.data.cause.message === "No screen");
  });

  test("cancelling a call withdraws its question, or stops the server's work", async (t) => {
    const { call, events } = await open(t, { elicit: never });
    for (const [tool, started] of [
      ["name", once(events, "question")],
      ["hangs", once(served, "hanging")],
    ]) {
      const cancel = new AbortController();
      const rejected = assert.rejects(call(tool, {}, { signal: cancel.signal }));
      const signal = (await started).at(-1);
      assert.ok(!signal.aborted);
      cancel.abort();
      await Promise.all([rejected, aborted(signal)]);
    }
  });

  test("progress arrives, and so do all log messages until a level is set", async (t) => {
    const { client, call, paramsOf } = await open(t);
    const chat = () => call("chatty", {}, { onprogress: () => served.emit("progress seen") });
    await chat();
    await client.setLoggingLevel("warning");
    await chat();
    assert.deepEqual(
      paramsOf("notifications/message").map(({ data }) => data),
      ["whisper", "shout", "shout"],
    );
  });

  test("an argument that the server wants as a header is mirrored", async (t) => {
    const { call } = await open(t);
    assert.deepEqual(await call("routed", { region: "Zürich" }), say("Zürich"));
  });

  test("a missing resource is -32002", async (t) => {
    const { client } = await open(t);
    await assert.rejects(client.readResource({ uri: "note:0" }), { code: -32002, data: { uri: "note:0" } });
  });

  test("a call with task is a task, whose question comes during tasks/result", async (t) => {
    const { client, questions } = await open(t);
    const params = { name: "name", task: {} };
    const { task } = await client.request({ method: "tools/call", params }, CreateTaskResultSchema);
    const { tasks } = client.experimental;
    const result = await tasks.getTaskResult(task.taskId, CallToolResultSchema);
    assert.equal(answersIn(result).name.content.name, "Ada");
    for (const { _meta } of [result, questions[0]])
      assert.deepEqual(_meta[RELATED_TASK], { taskId: task.taskId });
    assert.deepEqual(
      (await tasks.listTasks()).tasks.map(({ taskId, status }) => [taskId, status]),
      [[task.taskId, "completed"]],
    );
  });

  test("every update arrives while the subscriptions change, and none after unsubscribing", async (t) => {
    const { client, heard, paramsOf } = await open(t);
    const { notify } = running.server;
    const uris = Array.from({ length: 5 }, (_, n) => `note:${n}`);
    for (const [n, uri] of uris.entries()) {
      const subscribed = client.subscribeResource({ uri });
      if (n > 0) notify.resourceUpdated(uris[0]);
      await subscribed;
      notify.resourceUpdated(uri);
      await heard(({ params }) => params?.uri === uri);
    }
    await client.unsubscribeResource({ uri: uris[1] });
    notify.resourceUpdated(uris[1]);
    notify.toolsChanged();
    assert.deepEqual((await heard(({ method }) => method.includes("tools"))).params, undefined);
    const updates = paramsOf(UPDATED).sort((a, b) => a.uri.localeCompare(b.uri));
    assert.deepEqual(
      updates,
      [...Array(4).fill(uris[0]), ...uris].map((uri) => ({ uri })),
    );
  });

  test("a listen that is cut is reopened, and the lists are announced", async (t) => {
    const { client, heard } = await open(t);
    await client.subscribeResource({ uri: "note:1" });
    running.server.http.closeAllConnections();
    await heard(({ method }) => method === "notifications/tools/list_changed");
    await client.subscribeResource({ uri: "note:2" });
    running.server.notify.resourceUpdated("note:2");
    assert.equal((await heard(({ params }) => params?.uri === "note:2")).method, UPDATED);
  });
});

describe("a task-only tool behind two bridges", { timeout: 120_000, concurrency: true }, () => {
  const everything = fileURLToPath(
    import.meta.resolve("@modelcontextprotocol/server-everything/dist/index.js"),
  );
  const running = {};
  before(async () => {
    running.forward = await startBridge({ args: ["--", process.execPath, everything, "stdio"] });
    running.reverse = await startBridge({ args: ["--upstream", running.forward.url, "--era", "modern"] });
  });
  after(() => Promise.all(Object.values(running).map((bridge) => bridge.stop())));

  const name = "simulate-research-query";
  const args = { topic: "python", ambiguous: true };
  const snake = () => ({ action: "accept", content: { interpretation: "snake" } });

  for (const revision of REVISIONS.slice(0, 2)) {
    test(`${revision}: a plain call gets the question and then the result`, async (t) => {
      const { client, call, questions } = await connect(t, running.reverse.url, { revision, elicit: snake });
      await client.listTools();
      const result = await call(name, args);
      assert.match(result.content[0].text, /Clarification\*\*: snake/);
      assert.deepEqual([questions.length, Object.keys(result)], [1, ["content"]]);
    });
  }

  test("a call as a task goes through input_required to its result", async (t) => {
    const { client, questions, paramsOf } = await connect(t, running.reverse.url, { elicit: snake });
    const { tools } = await client.listTools();
    assert.equal(tools.find((tool) => tool.name === name).execution.taskSupport, "optional");
    const steps = [];
    for await (const step of client.experimental.tasks.callToolStream({ name, arguments: args }))
      steps.push(step);
    assert.equal(steps[0].type, "taskCreated");
    assert.equal(steps.at(-2).task.status, "input_required");
    assert.match(steps.at(-1).result.content[0].text, /Clarification\*\*: snake/);
    assert.deepEqual(questions[0]._meta[RELATED_TASK], { taskId: steps[0].task.taskId });
    assert.equal(paramsOf("notifications/tasks/status").at(-1).status, "completed");
  });

  test("a plain call is cancelled at its question", async (t) => {
    const { call, events } = await connect(t, running.reverse.url, { elicit: never });
    const cancel = new AbortController();
    const rejected = assert.rejects(call(name, args, { signal: cancel.signal }));
    const [, withdrawn] = await once(events, "question");
    cancel.abort();
    await Promise.all([rejected, aborted(withdrawn)]);
    assert.deepEqual(await call("echo", { message: "on" }), say("Echo: on"));
  });

  test("a task is cancelled at its question", async (t) => {
    const { client, events } = await connect(t, running.reverse.url, { elicit: never });
    const params = { name, arguments: args, task: {} };
    const { task } = await client.request({ method: "tools/call", params }, CreateTaskResultSchema);
    const { tasks } = client.experimental;
    const rejected = assert.rejects(tasks.getTaskResult(task.taskId, CallToolResultSchema), /cancelled/);
    const [, withdrawn] = await once(events, "question");
    assert.equal((await tasks.cancelTask(task.taskId)).status, "cancelled");
    await Promise.all([rejected, aborted(withdrawn)]);
    assert.equal((await tasks.getTask(task.taskId)).status, "cancelled");
  });
});
