// A remote legacy server on the official SDK. Each session has a counter and tasks, behind a sticky cookie.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const tools = [
  { name: "count", inputSchema: { type: "object" } },
  { name: "job", inputSchema: { type: "object" }, execution: { taskSupport: "required" } },
];
const capabilities = {
  logging: {},
  resources: { subscribe: true },
  tools: { listChanged: true },
  tasks: { cancel: {}, requests: { tools: { call: {} } } },
};
const QUESTION = {
  message: "Go on?",
  requestedSchema: { type: "object", properties: { text: { type: "string" } } },
};

/** Both tools take a `key`, and may `ask`, take `ms`, be `held` until `release`, or return `bytes` of text. */
export async function startRemoteCounter() {
  /** `senders` has the `x-sender` of the session's requests, each time that it changes. */
  const sessions = new Map<string, { transport; cookie: string; senders: string[]; initialized: number }>();
  const effects: { key: string; session: string }[] = [];
  const released = new Set<string>();

  function serverFor(session: string) {
    const server = new Server({ name: "counter", version: "1" }, { capabilities });
    const tasks = new Map();
    let count = 0;
    async function act({ key, ask, ms, held, bytes = 0 }, { requestId }) {
      if (ask) await server.elicitInput(QUESTION, { relatedRequestId: requestId });
      if (ms) await sleep(ms);
      while (held && !released.has(key)) await sleep(10, undefined, { ref: false });
      effects.push({ key, session });
      const content = [{ type: "text", text: "x".repeat(bytes) }];
      return { content, structuredContent: { key, session, count: ++count } };
    }
    server.oninitialized = () => sessions.get(session).initialized++;
    server.fallbackRequestHandler = async ({ method, params }, extra) => {
      if (method === "resources/subscribe") return {};
      if (method === "tools/list") return { tools };
      if (method === "tools/call" && !params.task) return act(params.arguments, extra);
      if (method === "tools/call") {
        const now = new Date().toISOString();
        const task = {
          taskId: `task-${tasks.size}`,
          status: "working",
          ttl: 600_000,
          createdAt: now,
          lastUpdatedAt: now,
        };
        const result = act(params.arguments, extra).finally(() =>
          Object.assign(task, { status: "completed" }),
        );
        tasks.set(task.taskId, { task, result });
        return { task };
      }
      const { task, result } = tasks.get(params.taskId);
      if (method === "tasks/cancel") task.status = "cancelled";
      return method === "tasks/result" && task.status !== "cancelled" ? result : task;
    };
    return server;
  }

  const http = createServer(async (request, response) => {
    const { "mcp-session-id": id, cookie, "x-sender": sender } = request.headers;
    if (id === undefined) {
      const id = randomUUID();
      const session = { transport: undefined, cookie: `node=${randomUUID()}`, senders: [], initialized: 0 };
      session.transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: () => id,
        onsessioninitialized: () => void sessions.set(id, session),
        onsessionclosed: () => void sessions.delete(id),
      });
      await serverFor(id).connect(session.transport);
      response.setHeader("set-cookie", session.cookie);
      return session.transport.handleRequest(request, response);
    }
    const session = sessions.get(id);
    if (!session || session.cookie !== cookie) return response.writeHead(404).end();
    if (session.senders.at(-1) !== sender) session.senders.push(sender);
    return session.transport.handleRequest(request, response);
  });
  await once(http.listen(0, "127.0.0.1").unref(), "listening");

  return {
    url: `http://127.0.0.1:${http.address().port}/mcp`,
    sessions,
    effects,
    release: (key: string) => released.add(key),
    stop: () => http.close().closeAllConnections(),
  };
}
