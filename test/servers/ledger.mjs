// A stdio server of either era that writes what it does into a file, so that a test can count effects.
// It uses no SDK, since tests start it by the dozen.   node ledger.mjs legacy|modern [FILE] [more words]
import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const [era, file, ...rest] = process.argv.slice(2);
const words = rest.filter((word) => !word.startsWith("--api-key"));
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

const running = new Map();
const asked = new Map();
/** A legacy session's URIs under `undefined`, and a modern listen's under its id. */
const subscriptions = new Map([[undefined, new Set()]]);
const tasks = new Map();
let questions = 0;
let count = 0;

/** `"depth": N` goes out as arrays nested that deep, which JSON.stringify could not do. */
function send(message) {
  const nest = (_match, depth) => `"depth":${"[".repeat(depth)}${"]".repeat(depth)}`;
  const line = JSON.stringify({ jsonrpc: "2.0", ...message });
  return process.stdout.write(`${message.result?.depth ? line.replace(/"depth":(\d+)/, nest) : line}\n`);
}

function note(event, key) {
  if (file)
    appendFileSync(file, `${JSON.stringify({ event, key, pid: process.pid, replica: process.ppid })}\n`);
}

function question(key, number) {
  const requestedSchema = { type: "object", properties: { text: { type: "string" } } };
  return { method: "elicitation/create", params: { message: `${key} ${number}?`, requestedSchema } };
}

function elicit(key, number) {
  const id = `q${++questions}`;
  send({ id, ...question(key, number) });
  return new Promise((resolve) => asked.set(id, resolve));
}

async function act({ arguments: args, _meta }, answers, signal) {
  const { key, ms, held, progress = 0, update, bytes = 0, depth, crash, freezeMs } = args;
  note("began", key);
  const late = { progressToken: _meta?.progressToken, progress: 1, message: key };
  if (args.late)
    signal.addEventListener("abort", () => send({ method: "notifications/progress", params: late }));
  for (const length of args.stderr ?? []) process.stderr.write(`${"!".repeat(length)}\n`);
  if (crash) process.exit(7);
  if (freezeMs) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, freezeMs);
  for (let step = 1; step <= progress; step++) {
    const message = key.padEnd(args.progressBytes ?? 0, ".");
    const params = { progressToken: _meta?.progressToken, progress: step, message };
    if (!send({ method: "notifications/progress", params })) await sleep(1, undefined, { signal });
  }
  for (const [id, uris] of subscriptions) {
    const params = { uri: update, _meta: id === undefined ? undefined : { [SUBSCRIPTION]: id } };
    if (uris.has(update)) send({ method: "notifications/resources/updated", params });
  }
  if (ms) await sleep(ms, undefined, { signal });
  while (held && !existsSync(`${file}.${key}`)) await sleep(10, undefined, { signal });
  note("effect", key);
  const { pid, ppid: replica, env } = process;
  return {
    content: [{ type: "text", text: "é".repeat(bytes >> 1) + "x".repeat(bytes & 1) }],
    structuredContent: { key, answers, count: ++count, pid, replica, words, owner: env.OWNER },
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
  async "tools/call"(params, signal) {
    const { key, questions = 0, together = 1, thinkMs } = params.arguments;
    if (thinkMs) await sleep(thinkMs);
    const answers = [];
    while (answers.length < questions) {
      const lot = Array.from({ length: together }, (_, at) => elicit(key, answers.length + at + 1));
      for (const { result } of await Promise.all(lot)) answers.push(result?.content?.text ?? null);
      if (answers.includes(null)) return { content: [{ type: "text", text: "No answer" }], isError: true };
    }
    return act(params, answers, signal);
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
  "tools/call"(params, signal) {
    const { key, questions = 0, together = 1, task } = params.arguments;
    const { answers = [], silences = 0 } = JSON.parse(params.requestState ?? "{}");
    if (silences < params.arguments.silences) {
      return { resultType: "input_required", requestState: JSON.stringify({ silences: silences + 1 }) };
    }
    for (const response of Object.values(params.inputResponses ?? {})) answers.push(response.content?.text);
    if (answers.length < questions) {
      const lot = Array.from({ length: together }, (_, at) => [
        `q${at}`,
        question(key, answers.length + at + 1),
      ]);
      const requestState = JSON.stringify({ answers, nonce: randomUUID() });
      return { resultType: "input_required", inputRequests: Object.fromEntries(lot), requestState };
    }
    if (!task) return act(params, answers, signal);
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
  controller.signal.addEventListener("abort", () => note("cancelled", params.arguments?.key));
  running.set(id, controller);
  try {
    const result = await handler(params, controller.signal, id);
    send({ id, result: era === "modern" ? { resultType: "complete", ...result } : result });
  } catch (error) {
    if (!controller.signal.aborted) send({ id, error: { code: -32602, message: error.message } });
  }
  running.delete(id);
}

note("start");
// Careless servers print their settings.
if (process.env.API_TOKEN) console.error(`starting with ${process.env.API_TOKEN} and ${rest.join(" ")}`);
process.stdout.on("error", () => process.exit());
createInterface({ input: process.stdin })
  .on("close", () => process.exit())
  .on("line", (line) => {
    const message = JSON.parse(line);
    const { id, method, params } = message;
    if (method === "notifications/cancelled") running.get(params.requestId)?.abort();
    else if (method === undefined) {
      asked.get(id)?.(message);
      asked.delete(id);
    } else if (id !== undefined) serve(message);
  });
