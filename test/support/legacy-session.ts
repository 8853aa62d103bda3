// A raw legacy client on each network transport. Unlike an SDK it shows statuses, and knows when it is cut off.
// It answers questions by itself. For a test that plays each step and reads each stream, see session-client.ts.

import { EventEmitter, once } from "node:events";
import { Agent, type IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";
import { createParser } from "eventsource-parser";
import { WebSocket } from "ws";
import type { Wire } from "../servers/conformance/fixture.ts";
import { ASKABLE, answerTo } from "./questions.ts";
import { greeting, sendHttp } from "./session-client.ts";

export const TRANSPORTS = ["streamable", "sse", "websocket"] as const;

/** A reply, a refusal with its `status`, or the news that the connection broke first. */
type Outcome = { status?: number; result?: Wire; error?: Wire; cut?: true };
type Headers = Record<string, string>;

export interface SessionOptions {
  headers?: Headers;
  /** Merged into the params of `initialize`. */
  greeting?: object;
  /** The id of `initialize`. */
  greetingId?: unknown;
  answer?: (question: Wire) => unknown;
}

export type LegacySession = Awaited<ReturnType<typeof legacySession>>;

/** `where` is a server's `/mcp` URL, or gives one for each HTTP request. `greeting` is the outcome of `initialize`. */
export async function legacySession(
  transport: (typeof TRANSPORTS)[number],
  where: string | (() => string),
  { headers = {}, greeting: ownGreeting, greetingId, answer = answerTo }: SessionOptions = {},
) {
  const pick = typeof where === "string" ? () => where : where;
  const pending = new Map<unknown, (outcome: Outcome) => void>();
  const notifications: Wire[] = [];
  /** Replies that no request waits for, such as second ones. */
  const strays: Wire[] = [];
  const changes = new EventEmitter().setMaxListeners(0);
  // An abort signal would not do: it crashes Node if a response has arrived whole, and is not read yet.
  const agent = new Agent({ keepAlive: true, timeout: 5000 });
  let closed = false;
  let id: string | undefined;
  let socket: WebSocket | undefined;
  let ended: Outcome | undefined;
  let lastId = 0;

  function settle(id: unknown, outcome: Outcome) {
    pending.get(id)?.(outcome);
    return pending.delete(id);
  }

  function end(outcome: Outcome) {
    ended ??= outcome;
    for (const id of pending.keys()) settle(id, outcome);
    changes.emit("change");
  }

  async function receive(message: Wire, status?: number) {
    if (!message.method) settle(message.id, { status, ...message }) || strays.push(message);
    else if (message.id === undefined) changes.emit("change", notifications.push(message));
    else await send({ id: message.id, result: await answer(message) });
  }

  async function http(
    method: string,
    body?: string,
    more?: Headers,
    base = pick(),
  ): Promise<IncomingMessage> {
    if (closed) throw new Error("The session is closed");
    const url = transport === "sse" ? `${base.replace("/mcp", "/sse")}?sessionId=${id}` : base;
    const session = transport === "streamable" && id && { "mcp-session-id": id };
    const options = { method, agent, headers: { ...session, ...headers, ...more } };
    const response = await sendHttp(url, options, body);
    id ??= response.headers["mcp-session-id"] as string | undefined;
    return response;
  }

  /** Reads a response to its end, and gives the refusal that it is, if it is one. */
  async function read(response: IncomingMessage): Promise<Outcome | undefined> {
    const { statusCode: status, headers } = response;
    if (headers["content-type"] !== "text/event-stream") {
      const body = JSON.parse((await text(response)) || "null");
      if (Number(status) >= 300) return { status, error: body?.error };
      if (body) for (const message of [body].flat()) await receive(message, status);
      return undefined;
    }
    const parser = createParser({
      onEvent({ event, data }) {
        if (event === "endpoint") id = data.split("sessionId=")[1];
        else if (data) receive(JSON.parse(data), status);
        changes.emit("change");
      },
    });
    for await (const chunk of response.setEncoding("utf8")) parser.feed(chunk);
    return undefined;
  }

  const cut = (): Outcome => ({ cut: true });

  /** Gives the refusal, if the message met one. */
  async function send(message: Wire, more?: Headers, url?: string): Promise<Outcome | undefined> {
    const body = JSON.stringify({ jsonrpc: "2.0", ...message });
    return socket ? void socket.send(body, () => {}) : http("POST", body, more, url).then(read).catch(cut);
  }

  function request(
    method: string,
    params?: object,
    own: { headers?: Headers; url?: string; id?: unknown } = {},
  ) {
    const id = own.id ?? ++lastId;
    const outcome = new Promise<Outcome>((resolve) => (ended ? resolve(ended) : pending.set(id, resolve)));
    if (!ended) {
      send({ id, method, params }, own.headers, own.url).then((refusal) => {
        if (!refusal && transport !== "streamable") return;
        // A POST that failed on the way may still have arrived, and then its one reply comes on the stream.
        const mayArrive = transport === "sse" && (refusal?.cut || refusal?.status === 502);
        if (settle(id, refusal ?? cut()) && mayArrive) pending.set(id, () => {});
      });
    }
    return Object.assign(outcome, { id });
  }

  async function until(condition: () => unknown) {
    while (!condition() && !ended) await once(changes, "change");
  }

  if (transport === "sse") {
    const stream = http("GET").then(read).catch(cut);
    stream.then((refusal) => end(refusal ?? cut()));
    await until(() => id);
  } else if (transport === "websocket") {
    socket = new WebSocket(pick().replace("http", "ws"), "mcp", { headers });
    socket.on("message", (data) => receive(JSON.parse(String(data))));
    socket.on("unexpected-response", (_request, response) => read(response).then((no) => end(no ?? cut())));
    socket.on("open", () => changes.emit("change"));
    socket.on("error", () => end(cut())).on("close", () => end(cut()));
    await until(() => socket?.readyState === WebSocket.OPEN);
  }

  const greeted = await request(
    "initialize",
    { ...greeting({ capabilities: ASKABLE }), ...ownGreeting },
    { id: greetingId },
  );
  if (greeted.result) await send({ method: "notifications/initialized" });

  return {
    id,
    greeting: greeted,
    notifications,
    strays,
    socket,
    http,
    send,
    request,
    callTool: (name: string, args: object, own?: Parameters<typeof request>[2]) =>
      request("tools/call", { name, arguments: args }, own),
    /** Opens the standalone stream of Streamable HTTP. The other transports have theirs. */
    async listen() {
      if (transport === "streamable") read(await http("GET")).catch(cut);
    },
    /** The first notification with this method, unless the session ends first. */
    async next(method: string) {
      const find = () => notifications.find((notification) => notification.method === method);
      await until(find);
      return find();
    },
    /** Says goodbye, unless it is to `vanish`. */
    async close(vanish = false) {
      if (transport === "streamable" && id && !vanish) await http("DELETE").then(read).catch(cut);
      closed = true;
      agent.destroy();
      socket?.terminate();
      end(cut());
    },
  };
}
