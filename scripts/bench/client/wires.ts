// The client's four transports. Any fault of theirs fails the trial.
import { once } from "node:events";
import { createParser, type EventSourceMessage } from "eventsource-parser";
import { Client, type Dispatcher } from "undici";
import { WebSocket } from "ws";
import { endpoint } from "../contenders/launch.ts";
import { lineWriter, readLines } from "../programs/lines.ts";
import type { Running, Transport, Trial } from "../row.ts";

export type Headers = Record<string, string>;

export interface Wire {
  /** What every request over HTTP carries, the session's id included. */
  readonly headers?: Headers;
  /** Over HTTP, resolves when the response begins. */
  send(message: string, headers: Headers): unknown;
  /** Opens a legacy session's GET stream. */
  listen?(headers: Headers): Promise<unknown>;
}

type Open = (trial: Trial, proxy: Running, receive: (message: string) => void) => Promise<Wire>;

interface Sinks {
  readonly headers?: (headers: Record<string, unknown>) => void;
  readonly event: (event: EventSourceMessage) => void;
}

const POST = { "content-type": "application/json", accept: "application/json, text/event-stream" };
const GET = { accept: "text/event-stream" };

/** One HTTP request. A JSON body arrives as one event. Resolves when the response begins. */
function exchange(
  { scope, dispatcher }: Trial,
  options: Dispatcher.DispatchOptions,
  sinks: Sinks,
): Promise<void> {
  const { "mcp-method": method } = options.headers as Headers;
  // A pool searches all its connections for a free one, so lasting streams stay out of it.
  const own = options.method === "GET" || method === "subscriptions/listen";
  const via = own ? new Client(String(options.origin), { bodyTimeout: 0 }) : dispatcher;
  if (own) scope.defer(() => via.destroy());

  return new Promise((begun) => {
    const chunks: Buffer[] = [];
    let onData = (chunk: Buffer): unknown => chunks.push(chunk);
    let status = 0;
    via.dispatch(options, {
      onRequestStart() {},
      onResponseStart(_, statusCode, headers) {
        status = statusCode;
        sinks.headers?.(headers);
        if (headers["content-type"]?.includes("text/event-stream")) {
          const [parser, decoder] = [createParser({ onEvent: sinks.event }), new TextDecoder()];
          onData = (chunk) => parser.feed(decoder.decode(chunk, { stream: true }));
        }
        begun();
      },
      onResponseData: (_, chunk) => void onData(chunk),
      onResponseEnd() {
        if (status === 202 || (status === 405 && options.method === "GET")) return;
        const data = Buffer.concat(chunks).toString();
        if (status === 200 || data.includes('"jsonrpc"')) sinks.event({ data });
        else scope.fail(new Error(`HTTP ${status}: ${data.slice(0, 200)}`));
      },
      onResponseError: (_, error) => scope.fail(error),
    });
  });
}

const stdio: Open = async (_, { programs: [{ child }] }, receive) => {
  const write = lineWriter(child.stdin);
  readLines(child.stdout, (line) => receive(line.toString()));
  return { send: (message) => write([message]) };
};

const ws: Open = async ({ row, scope }, { origin, headers }, receive) => {
  const socket = new WebSocket(endpoint(origin, row.client), "mcp", { headers });
  scope.defer(() => socket.terminate());
  socket.on("message", (data) => receive(data.toString())).on("error", scope.fail);
  socket.on("close", (code) => scope.fail(new Error(`The WebSocket closed with ${code}`)));
  await once(socket, "open");
  return { send: (message) => socket.send(message) };
};

const http: Open = async (trial, { origin, headers: credentials }, receive) => {
  const headers: Headers = { ...POST, ...credentials };
  const sinks: Sinks = {
    headers({ "mcp-session-id": session }) {
      if (session) headers["mcp-session-id"] = String(session);
    },
    event: ({ data }) => data && receive(data),
  };
  const path = "/mcp";
  return {
    headers,
    send: (body, more) =>
      exchange(trial, { origin, path, method: "POST", headers: { ...headers, ...more }, body }, sinks),
    listen: (more) =>
      exchange(trial, { origin, path, method: "GET", headers: { ...headers, ...GET, ...more } }, sinks),
  };
};

const sse: Open = async (trial, { origin }, receive) => {
  const endpoint = await new Promise<string>((announced) => {
    const event: Sinks["event"] = ({ event, data }) =>
      event === "endpoint" ? announced(data) : receive(data);
    exchange(trial, { origin, path: "/sse", method: "GET", headers: GET }, { event });
  });
  const { pathname, search } = new URL(endpoint, `${origin}/sse`);
  const path = pathname + search;
  const sinks: Sinks = { event: ({ data }) => data && receive(data) };
  return { send: (body) => exchange(trial, { origin, path, method: "POST", headers: POST, body }, sinks) };
};

export const WIRES: Record<Transport, Open> = { stdio, http, sse, ws };
