// One session of a server of either era that writes what it does into a file, so that a test can count effects.
// It uses no SDK, since tests start it by the dozen.
import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const serverInfo = { name: "ledger", version: "1.0.0" };
const resources = { subscribe: true };
const CACHING = { ttlMs: 0, cacheScope: "private" };
const SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId";

/** All tools do the same, as their arguments say. Their names and hints are for the bridge to tell apart. */
const tools = ["write", "ask", "look", "erase"].map((name) => ({
  name,
  inputSchema: { type: "object" },
  annotations: { readOnlyHint: name === "look" },
}));

/** They outlive their session, since over HTTP each modern request is a session of its own. */
const tasks = new Map();

export function note(file, event, key) {
  if (file)
    appendFileSync(file, `${JSON.stringify({ event, key, pid: process.pid, replica: process.ppid })}\n`);
}

/** What a call's questions begin with. A `veiled` one repeats no argument, so its text does not show whose it is. */
export const topicOf = ({ key, veiled }) => (veiled ? `${key}x` : key);

function question(args, number) {
  const requestedSchema = { type: "object", properties: { text: { type: "string" } } };
  return {
    method: "elicitation/create",
    params: { message: `${topicOf(args)} ${number}?`, requestedSchema },
  };
}

/** `send` takes a message and the id of the request that it belongs to. It gives false if its reader is behind. */
export function openLedgerSession({ era, file, words, owner, send }) {
  const running = new Map();
  const asked = new Map();
  /** A legacy session's URIs under `undefined`, and a modern listen's under its id. */
  const subscriptions = new Map([[undefined, new Set()]]);
  let questions = 0;
  let count = 0;

  function elicit(args, number, call) {
    const id = `q${++questions}`;
    send({ id, ...question(args, number) }, call);
    return new Promise((resolve) => asked.set(id, resolve));
  }

  async function act({ arguments: args, _meta }, answers, signal, call) {
    const { key, ms, held, progress = 0, update, bytes = 0, depth, crash, freezeMs } = args;
    note(file, "began", key);
    const late = { progressToken: _meta?.progressToken, progress: 1, message: key };
    if (args.late)
      signal.addEventListener("abort", () => send({ method: "notifications/progress", params: late }, call));
    for (const length of args.stderr ?? []) process.stderr.write(`${"!".repeat(length)}\n`);
    if (crash) process.exit(7);
    if (freezeMs) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, freezeMs);
    for (let step = 1; step <= progress; step++) {
      const message = key.padEnd(args.progressBytes ?? 0, ".");
      const params = { progressToken: _meta?.progressToken, progress: step, message };
      if (!send({ method: "notifications/progress", params }, call)) await sleep(1, undefined, { signal });
    }
    for (const [id, uris] of subscriptions) {
      const params = { uri: update, _meta: id === undefined ? undefined : { [SUBSCRIPTION]: id } };
      if (uris.has(update)) send({ method: "notifications/resources/updated", params });
    }
    if (ms) await sleep(ms, undefined, { signal });
    while (held && !existsSync(`${file}.${key}`)) await sleep(10, undefined, { signal });
    note(file, "effect", key);
    const { pid, ppid: replica } = process;
    return {
      content: [{ type: "text", text: "é".repeat(bytes >> 1) + "x".repeat(bytes & 1) }],
      structuredContent: { key, answers, count: ++count, pid, replica, words, owner },
      depth,
    };
  }

  const legacy = {
    initialize: ({ protocolVersion }) => ({
      protocolVersion,
      capabilities: { tools: {}, resources },
      serverInfo,
    }),
    ping: () => ({}),
    "tools/list": () => ({ tools }),
    "resources/subscribe": ({ uri }) => subscriptions.get(undefined).add(uri.slice(0, 200)) && {},
    "resources/unsubscribe": ({ uri }) => void subscriptions.get(undefined).delete(uri) ?? {},
    async "tools/call"(params, signal, id) {
      const { questions = 0, together = 1, thinkMs } = params.arguments;
      if (thinkMs) await sleep(thinkMs);
      const answers = [];
      while (answers.length < questions) {
        const lot = Array.from({ length: together }, (_, at) =>
          elicit(params.arguments, answers.length + at + 1, id),
        );
        for (const { result } of await Promise.all(lot)) answers.push(result?.content?.text ?? null);
        if (answers.includes(null)) return { content: [{ type: "text", text: "No answer" }], isError: true };
      }
      return act(params, answers, signal, id);
    },
  };

  const modern = {
    "server/discover": () => ({
      supportedVersions: ["2026-07-28"],
      capabilities: { tools: {}, resources, extensions: { "io.modelcontextprotocol/tasks": {} } },
      _meta: { "io.modelcontextprotocol/serverInfo": serverInfo },
      ...CACHING,
    }),
    "tools/list": () => ({ tools, ...CACHING }),
    "subscriptions/listen"({ notifications }, signal, id) {
      subscriptions.set(id, new Set(notifications.resourceSubscriptions));
      signal.addEventListener("abort", () => subscriptions.delete(id));
      const params = { notifications, _meta: { [SUBSCRIPTION]: id } };
      send({ method: "notifications/subscriptions/acknowledged", params });
      return new Promise(() => {});
    },
    "tasks/get": ({ taskId }) => tasks.get(taskId),
    "tasks/update": () => ({}),
    "tasks/cancel": ({ taskId }) => Object.assign(tasks.get(taskId), { status: "cancelled" }) && {},
    // It trusts any state that it is shown, as a server that takes all its clients for one may.
    "tools/call"(params, signal, id) {
      const { questions = 0, together = 1, task } = params.arguments;
      const { answers = [], silences = 0 } = JSON.parse(params.requestState ?? "{}");
      if (silences < params.arguments.silences) {
        return { resultType: "input_required", requestState: JSON.stringify({ silences: silences + 1 }) };
      }
      for (const response of Object.values(params.inputResponses ?? {})) answers.push(response.content?.text);
      if (answers.length < questions) {
        const lot = Array.from({ length: together }, (_, at) => [
          `q${at}`,
          question(params.arguments, answers.length + at + 1),
        ]);
        const requestState = JSON.stringify({ answers, nonce: randomUUID() });
        return { resultType: "input_required", inputRequests: Object.fromEntries(lot), requestState };
      }
      if (!task) return act(params, answers, signal, id);
      const createdAt = new Date().toISOString();
      const times = { createdAt, lastUpdatedAt: createdAt, ttlMs: 60_000, pollIntervalMs: 50 };
      const state = { taskId: randomUUID(), status: "working", ...times };
      tasks.set(state.taskId, state);
      act(params, answers).then((result) => Object.assign(state, { status: "completed", result }));
      return { resultType: "task", ...state };
    },
  };

  async function serve({ id, method, params = {} }) {
    const handler = { legacy, modern }[era][method];
    if (!handler) return send({ id, error: { code: -32601, message: "Method not found" } });
    const controller = new AbortController();
    controller.signal.addEventListener("abort", () => note(file, "cancelled", params.arguments?.key));
    running.set(id, controller);
    try {
      const result = await handler(params, controller.signal, id);
      send({ id, result: era === "modern" ? { resultType: "complete", ...result } : result });
    } catch (error) {
      if (!controller.signal.aborted) send({ id, error: { code: -32602, message: error.message } });
    }
    running.delete(id);
  }

  return {
    receive(message) {
      const { id, method, params } = message;
      if (method === "notifications/cancelled") running.get(params.requestId)?.abort();
      else if (method === undefined) {
        asked.get(id)?.(message);
        asked.delete(id);
      } else if (id !== undefined) serve(message);
    },
    close() {
      for (const controller of running.values()) controller.abort();
    },
  };
}
