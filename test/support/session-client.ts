// A raw legacy client over Streamable HTTP. It shares no code with the bridge, and hides nothing.
// The test plays each step. For a client that runs by itself on any transport, see legacy-session.ts.
import assert from "node:assert/strict";
import { once } from "node:events";
import { request as httpRequest, type IncomingMessage, type RequestOptions } from "node:http";
import { createParser } from "eventsource-parser";
import type { Wire } from "../servers/conformance/fixture.ts";
import { Journal } from "./journal.ts";

export interface SessionOptions {
  revision?: string;
  capabilities?: object;
  headers?: Record<string, string>;
}

export function greeting({
  revision = "2025-11-25",
  capabilities = { elicitation: {} },
}: SessionOptions = {}) {
  return { protocolVersion: revision, capabilities, clientInfo: { name: "old-client", version: "1.0.0" } };
}

/** Resolves once the response's headers are in. */
export async function sendHttp(
  url: string,
  options: RequestOptions,
  body?: string,
): Promise<IncomingMessage> {
  const headers = {
    "content-type": "application/json",
    accept: "application/json, text/event-stream",
    ...options.headers,
  };
  const outgoing = httpRequest(url, { ...options, headers });
  outgoing.on("error", () => {}).end(body);
  const [response] = await once(outgoing, "response");
  return response.on("error", () => {});
}

/** Sends a request and records its response. `events` holds its messages, each with its `eventId`. */
export async function exchange(url: string, method: string, headers: Wire, body?: string | object) {
  const response = await sendHttp(
    url,
    { method, headers },
    typeof body === "object" ? JSON.stringify(body) : body,
  );
  const streamed = response.headers["content-type"]?.startsWith("text/event-stream");
  const events = new Journal<Wire>();
  const parser = createParser({
    onEvent: ({ id, data }) => events.add({ ...JSON.parse(data || "{}"), eventId: id }),
  });
  let text = "";
  response.setEncoding("utf8");
  response.on("data", (chunk: string) => {
    text += chunk;
    if (streamed) parser.feed(chunk);
  });
  const head = { status: response.statusCode, headers: response.headers };
  const done = new Promise((resolve) => response.on("close", resolve)).then(() => {
    const json = response.headers["content-type"]?.startsWith("application/json");
    const messages = json ? [JSON.parse(text)].flat() : events.entries;
    const replies: Wire[] = messages.filter((message) => "result" in message || "error" in message);
    return { ...head, text, replies, result: replies[0]?.result, error: replies[0]?.error };
  });
  const next = (method: string) => events.next((message) => message.method === method, method);
  return { ...head, events, next, done, close: () => void response.destroy() };
}

/** Sends `initialize`, and gives the exchange whatever its outcome. */
export async function initialize(url: string, options: SessionOptions = {}) {
  const request = { jsonrpc: "2.0", id: 0, method: "initialize", params: greeting(options) };
  return (await exchange(url, "POST", options.headers ?? {}, request)).done;
}

export async function openSession(url: string, options: SessionOptions = {}) {
  const hello = await initialize(url, options);
  assert.ok(hello.result, hello.text);
  const headers = {
    ...options.headers,
    "mcp-session-id": hello.headers["mcp-session-id"],
    "mcp-protocol-version": hello.result.protocolVersion,
  };
  let lastId = 0;
  const post = (body: string | object) => exchange(url, "POST", headers, body);
  const send = async (message: object) => (await post({ jsonrpc: "2.0", ...message })).done;
  const open = (method: string, params?: object, id: unknown = ++lastId) =>
    post({ jsonrpc: "2.0", id, method, params });
  const request = async (method: string, params?: object, id?: unknown) =>
    (await open(method, params, id)).done;
  await send({ method: "notifications/initialized" });
  return {
    hello: hello.result,
    headers,
    post,
    send,
    open,
    request,
    callTool: (name: string, args: object = {}) => request("tools/call", { name, arguments: args }),
    get: (lastEventId?: string) =>
      exchange(url, "GET", { ...headers, ...(lastEventId && { "last-event-id": lastEventId }) }),
    delete: async () => (await exchange(url, "DELETE", headers)).done,
  };
}
