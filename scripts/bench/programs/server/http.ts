// The server's two transports over HTTP.

import { randomUUID } from "node:crypto";
import type { RequestListener, ServerResponse } from "node:http";
import { type Parts, readBody } from "../lines.ts";
import { legacySession } from "./legacy.ts";
import { encode, type Message, type Outlet, parse, type Session } from "./message.ts";
import { serveModern } from "./modern.ts";

const STREAM = { "content-type": "text/event-stream", "cache-control": "no-cache" };

function sendEvent(response: ServerResponse, parts: Parts): void {
  if (!response.headersSent) response.writeHead(200, STREAM);
  response.write(`event: message\ndata: ${parts.join("")}\n\n`);
}

const ALWAYS_STREAMS = process.env.STREAMS !== undefined;

/** Replies in JSON, or in SSE once something was pushed. */
function outletOf(response: ServerResponse): Outlet {
  return {
    push: (parts) => sendEvent(response, parts),
    end(parts, status = 200) {
      if (response.headersSent || (ALWAYS_STREAMS && status === 200)) {
        sendEvent(response, parts);
        response.end();
      } else {
        response.statusCode = status;
        response.setHeader("content-type", "application/json").end(parts.join(""));
      }
    },
  };
}

function deliver(session: Session, message: Message, response: ServerResponse): void {
  session(message, outletOf(response));
  if (message.id === undefined || message.method === undefined) response.writeHead(202).end();
}

export function modernHttp(): RequestListener {
  return (request, response) => {
    if (request.method !== "POST") response.writeHead(405).end();
    else readBody(request, (body) => deliver(serveModern, parse(body), response));
  };
}

export function legacyHttp(): RequestListener {
  const sessions = new Map<unknown, Session>();
  const streams = new Map<unknown, ServerResponse>();

  function open(response: ServerResponse): Session {
    const id = randomUUID();
    const session = legacySession((parts) => {
      const stream = streams.get(id);
      if (stream) sendEvent(stream, parts);
    });
    sessions.set(id, session);
    response.setHeader("mcp-session-id", id);
    return session;
  }

  return (request, response) =>
    readBody(request, (body) => {
      const id = request.headers["mcp-session-id"];
      const message = request.method === "POST" ? parse(body) : undefined;
      const session = message?.method === "initialize" ? open(response) : sessions.get(id);
      if (!session) {
        const error = { code: -32000, message: "No valid session" };
        outletOf(response).end(encode({ id: null, error }), id ? 404 : 400);
      } else if (message) {
        deliver(session, message, response);
      } else if (request.method === "GET") {
        streams.set(id, response);
        response.writeHead(200, STREAM).flushHeaders();
      } else {
        sessions.delete(id);
        response.end();
      }
    });
}

export function httpWithSse(): RequestListener {
  const endpoints = new Map<unknown, (message: Message) => void>();
  return (request, response) => {
    const receive = endpoints.get(request.url);
    if (request.method === "GET" && request.url === "/sse") {
      const endpoint = `/messages?sessionId=${randomUUID()}`;
      const push = (parts: Parts) => sendEvent(response, parts);
      const session = legacySession(push);
      endpoints.set(endpoint, (message) => session(message, { push, end: push }));
      response.writeHead(200, STREAM).write(`event: endpoint\ndata: ${endpoint}\n\n`);
    } else if (receive) {
      readBody(request, (body) => {
        response.statusCode = 202;
        response.end();
        receive(parse(body));
      });
    } else {
      response.writeHead(404).end();
    }
  };
}
