// Both fixture servers on every network transport, in this process.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { pipeline, Readable } from "node:stream";
import { InMemoryEventStore } from "@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { createMcpHandler } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { WebSocketServer } from "ws";
import type { Wire } from "./fixture.ts";
import { serveLegacy } from "./legacy.ts";
import { createModernServer } from "./modern.ts";
import { SocketTransport } from "./socket-transport.ts";

/** The modern revision has no HTTP+SSE, so at `modern.sse` the v2 SDK speaks a legacy revision. */
export async function startNetworkServers(createModern: Wire = createModernServer) {
  const sessions: Sessions = new Map();
  const routes: Record<string, RequestListener> = {
    "/legacy/mcp": legacyStreamable(sessions),
    "/legacy/sse": httpWithSse(serveLegacy),
    "/modern/mcp": modernStreamable(createModern),
    "/modern/sse": httpWithSse((transport) => createModern().connect(transport)),
  };
  const server = createServer((request, response) => {
    // The session's POST endpoint of HTTP+SSE is below its stream's path.
    const route = routes[String(request.url).replace(/\/messages\?.*/, "")];
    if (route) route(request, response);
    else response.writeHead(404).end();
  });
  const sockets = new WebSocketServer({ server }).on("connection", (socket, request) => {
    const transport = new SocketTransport(socket);
    if (request.url === "/legacy/ws") serveLegacy(transport);
    else serveStdio(createModern, { legacy: "reject", transport });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const urlsOf = (era: string) => ({
    http: `http://${host}/${era}/mcp`,
    sse: `http://${host}/${era}/sse`,
    ws: `ws://${host}/${era}/ws`,
  });
  return {
    legacy: urlsOf("legacy"),
    modern: urlsOf("modern"),
    async stop() {
      for (const socket of sockets.clients) socket.terminate();
      server.close().closeAllConnections();
      await Promise.all([
        once(server, "close"),
        ...Array.from(sessions.values(), (session) => session.close()),
      ]);
    },
  };
}

type Sessions = Map<string, StreamableHTTPServerTransport>;

function legacyStreamable(sessions: Sessions): RequestListener {
  async function open() {
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      eventStore: new InMemoryEventStore(),
      retryInterval: 100,
      onsessioninitialized: (id) => void sessions.set(id, transport),
      onsessionclosed: (id) => void sessions.delete(id),
    });
    await serveLegacy(transport);
    return transport;
  }
  return async (request, response) => {
    const id = request.headers["mcp-session-id"];
    const transport = id === undefined ? await open() : sessions.get(String(id));
    if (transport) await transport.handleRequest(request, response);
    else response.writeHead(404).end();
  };
}

function httpWithSse(serve: (transport: Wire) => Promise<void>): RequestListener {
  const streams = new Map<unknown, SSEServerTransport>();
  return async (request, response) => {
    const { pathname, searchParams } = new URL(String(request.url), "http://localhost");
    const stream = streams.get(searchParams.get("sessionId"));
    if (stream) return stream.handlePostMessage(request, response);
    if (request.method !== "GET") return response.writeHead(405).end();
    const transport = new SSEServerTransport(`${pathname}/messages`, response);
    streams.set(transport.sessionId, transport);
    response.on("close", () => streams.delete(transport.sessionId));
    await serve(transport);
  };
}

function modernStreamable(createModern: Wire): RequestListener {
  const handler = createMcpHandler(createModern, { legacy: "reject" });
  return async (request, response) => {
    const answer = await handler.fetch(webRequest(request, response));
    response.writeHead(answer.status, Object.fromEntries(answer.headers));
    pipeline(answer.body ?? Readable.from([]), response, () => {});
  };
}

function webRequest(request: IncomingMessage, response: ServerResponse) {
  const left = new AbortController();
  response.on("close", () => left.abort());
  const { method, headers }: Wire = request;
  const body: Wire = method === "POST" ? request : undefined;
  const url = `http://${headers.host}${request.url}`;
  return new Request(url, { method, headers, body, duplex: "half", signal: left.signal });
}
