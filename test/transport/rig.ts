// A peer that records what reaches it, and small servers for it to talk to.

import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { pino } from "pino";
import { fromJson } from "../../src/protocol/json/bytes.ts";
import { Fields } from "../../src/protocol/json/fields.ts";
import { notification } from "../../src/protocol/message.ts";
import { Meta } from "../../src/protocol/meta.ts";
import { dial } from "../../src/transport/dial.ts";
import { Peer } from "../../src/transport/peer.ts";
import { until } from "../support/polling.ts";

export const MIB = 1024 * 1024;
export const MODERN_META = { [Meta.protocolVersion]: "2026-07-28", [Meta.clientCapabilities]: {} };

export const command = (...args) => ({ kind: "command", command: process.execPath, args, env: {} });
export const remote = (url, headers = {}) => ({ kind: "url", url: new URL(url), headers });

/** A reply as plain values. */
export const plain = ({ result, error }) =>
  result ? { result: fromJson(result.json) } : { error: fromJson(error.json) };

export function record(channel, answer = async () => ({ result: Fields.of({ roots: [] }) })) {
  const seen = { requests: [], notifications: [], closed: [] };
  const start = channel.start.bind(channel);
  channel.start = (receiver) =>
    start({ ...receiver, closed: (cause) => [receiver.closed(cause), seen.closed.push(cause)] });
  const peer = new Peer(channel, {
    request(request, signal, related) {
      seen.requests.push({ method: request.method, related });
      return answer(request, signal);
    },
    notification: ({ method }, related) => seen.notifications.push({ method, related }),
  });
  const call = async (method, params = {}, options = {}) =>
    plain(await peer.request(method, Fields.of(params), options));
  return {
    channel,
    peer,
    seen,
    call,
    async closed() {
      await until(() => seen.closed.length > 0);
      return seen.closed[0];
    },
    async handshake(capabilities = {}) {
      const clientInfo = { name: "test", version: "1" };
      const reply = await call("initialize", { protocolVersion: "2025-11-25", capabilities, clientInfo });
      if (reply.result) peer.notify(notification("notifications/initialized"));
      return reply;
    },
  };
}

export async function connect(t, target, { limits, credentials, answer } = {}) {
  const logs = [];
  const counts = { noise: 0 };
  const channel = await dial(target, {
    name: "crm",
    log: pino({ base: null, timestamp: false }, { write: (line) => logs.push(JSON.parse(line)) }),
    limits: { responseBytes: 64 * MIB, bufferedBytes: 16 * MIB, ...limits },
    credentials,
    onNoise: () => counts.noise++,
  });
  t.after(() => channel.close());
  return { ...record(channel, answer), logs, counts };
}

export async function listen(t, server) {
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return `127.0.0.1:${server.address().port}`;
}

/** An HTTP server that keeps its requests. `handle` gets each with its `text` and parsed `message`. */
export async function serveHttp(t, handle) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const body = await text(request).catch(() => "");
    const { method, url, headers } = request;
    const seen = { method, url, headers, text: body, message: body ? JSON.parse(body) : {}, response };
    requests.push(seen);
    handle(seen, response);
  });
  return { url: `http://${await listen(t, server)}/mcp`, requests, server };
}

/** A server with the legacy session "s1". `handle` gets its requests, and `get` its GETs. */
export function serveSession(t, handle, get = (_request, response) => response.writeHead(405).end()) {
  return serveHttp(t, (request, response) => {
    const { id, method } = request.message;
    if (request.method === "GET") return get(request, response);
    if (id === undefined || method === undefined) return response.writeHead(202).end();
    if (method !== "initialize") return handle(request, response);
    response.setHeader("mcp-session-id", "s1");
    sendJson(response, { id, result: { protocolVersion: "2025-06-18" } });
  });
}

export function sendJson(response, message, status = 200) {
  response.writeHead(status, { "content-type": "application/json; charset=utf-8" });
  response.end(JSON.stringify({ jsonrpc: "2.0", ...message }));
}

export function openEvents(response) {
  response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  return response;
}

export const event = (message) => `data: ${JSON.stringify({ jsonrpc: "2.0", ...message })}\n\n`;

/** A loopback port that was ours a moment ago, and has no listener now. */
export async function closedPort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}
