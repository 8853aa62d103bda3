// A raw client of the modern protocol over HTTP. It shares no code with the bridge, and hides nothing.
import { once } from "node:events";
import { request as httpRequest, type IncomingMessage } from "node:http";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { createParser } from "eventsource-parser";

export const MODERN = "2026-07-28";
/** The least that makes a request modern. */
export const MODERN_META = {
  "io.modelcontextprotocol/protocolVersion": MODERN,
  "io.modelcontextprotocol/clientCapabilities": {},
};
export const ALL_CAPABILITIES = { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} };

const CLIENT_INFO = { name: "test-client", version: "1.0.0" };
const MAX_ROUNDS = 50;

// biome-ignore lint/suspicious/noExplicitAny: tests reach into whatever came over the wire
type Wire = any;

export interface RequestOptions {
  /** None by default. */
  capabilities?: object;
  /** Merged into `_meta`; undefined removes a key. */
  meta?: Record<string, unknown>;
  /** Merged into the headers, whatever their case; undefined removes one. */
  headers?: Record<string, string | undefined>;
  id?: unknown;
  /** Sent in place of the request that would be built. */
  body?: string | Buffer;
  /** Another URL for this request, such as another replica's. */
  url?: string;
  signal?: AbortSignal;
}

export type ModernClient = ReturnType<typeof modernClient>;

/** `defaults` hold for every request, unless it overrides them. */
export function modernClient(url: string, defaults: RequestOptions = {}) {
  let lastId = 0;

  /** Resolves once the response's headers are in. */
  async function open(method: string, params: Wire = {}, own: RequestOptions = {}) {
    const options = { ...defaults, ...own };
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": MODERN,
      "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
      "io.modelcontextprotocol/clientCapabilities": options.capabilities ?? {},
      ...params._meta,
      ...defaults.meta,
      ...own.meta,
    };
    const id = "id" in options ? options.id : ++lastId;
    const headers = headersFor(method, params, defaults.headers, own.headers);
    const outgoing = httpRequest(options.url ?? url, { method: "POST", headers, signal: options.signal });
    outgoing.end(
      options.body ?? JSON.stringify({ jsonrpc: "2.0", id, method, params: { ...params, _meta } }),
    );
    // Once the response has begun, its stream reports the same failure.
    outgoing.on("error", () => {});
    const [response] = await once(outgoing, "response");
    return readExchange(response);
  }

  /** One request, read to its end: `status`, `headers`, `text`, `reply`, `result`, `error`, `notifications`. */
  async function request(method: string, params?: object, options?: RequestOptions) {
    return (await open(method, params, options)).done;
  }

  /** Opens a `subscriptions/listen`, and waits for its acknowledgement. */
  async function listen(notifications: object, options?: RequestOptions) {
    const stream = await open("subscriptions/listen", { notifications }, options);
    return { ...stream, acknowledged: await stream.next("notifications/subscriptions/acknowledged") };
  }

  /** Retries a request until it needs no more input. Gives the last exchange, and the `questions` on the way. */
  async function converse(
    method: string,
    params: object,
    answer: (question: Wire, key: string) => unknown,
    options?: RequestOptions,
  ) {
    const questions: Wire[] = [];
    let retry = {};
    for (let rounds = 1; rounds <= MAX_ROUNDS; rounds++) {
      const exchange = await request(method, { ...params, ...retry }, options);
      if (exchange.result?.resultType !== "input_required") return { ...exchange, questions, rounds };
      const inputResponses: Record<string, unknown> = {};
      for (const [key, question] of Object.entries(exchange.result.inputRequests ?? {})) {
        questions.push(question);
        inputResponses[key] = await answer(question, key);
      }
      retry = { inputResponses, requestState: exchange.result.requestState };
    }
    throw new Error(`${method} still needs input after ${MAX_ROUNDS} rounds`);
  }

  function callTool(name: string, args: object = {}, options?: RequestOptions) {
    return request("tools/call", { name, arguments: args }, options);
  }

  return { open, request, callTool, listen, converse };
}

/** The official v2 client, pinned to the modern revision. `prepare` sets its handlers before it connects. */
export async function connectOfficialClient(
  url: string,
  options: {
    capabilities?: object;
    headers?: Record<string, string>;
    prepare?: (client: Client) => void;
  } = {},
) {
  const { capabilities = {}, headers, prepare } = options;
  const client = new Client(CLIENT_INFO, { capabilities, versionNegotiation: { mode: { pin: MODERN } } });
  prepare?.(client);
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
  return client;
}

function headersFor(method: string, params: Wire, ...overrides: RequestOptions["headers"][]) {
  const name = /^(tools\/call|prompts\/get|resources\/read|tasks\/)/.test(method)
    ? (params.name ?? params.uri ?? params.taskId)
    : undefined;
  const headers: Record<string, string | undefined> = {
    "content-type": "application/json",
    accept: "application/json, text/event-stream",
    "mcp-protocol-version": MODERN,
    "mcp-method": method,
    "mcp-name": typeof name === "string" ? headerValue(name) : undefined,
  };
  for (const [key, value] of overrides.flatMap((some) => Object.entries(some ?? {}))) {
    headers[key.toLowerCase()] = value;
  }
  return Object.fromEntries(Object.entries(headers).filter(([, value]) => value !== undefined));
}

function headerValue(text: string) {
  return /^[!-~]([ -~]*[!-~])?$/.test(text) ? text : `=?base64?${Buffer.from(text).toString("base64")}?=`;
}

function readExchange(response: IncomingMessage) {
  const { statusCode: status, headers } = response;
  const streamed = headers["content-type"]?.startsWith("text/event-stream");
  const notifications: Wire[] = [];
  const taken = new Set();
  let text = "";
  let reply: Wire;
  let ended = false;

  const parser = createParser({
    onEvent({ data }) {
      const message = JSON.parse(data);
      if (message.method) notifications.push(message);
      else reply = message;
    },
  });
  response.setMaxListeners(0).setEncoding("utf8");
  response.on("data", (chunk) => {
    text += chunk;
    if (streamed) parser.feed(chunk);
    response.emit("change");
  });
  // A cut stream shows as an exchange without a reply.
  response.on("error", () => {});
  const done = new Promise((resolve) => response.on("close", resolve)).then(() => {
    ended = true;
    response.emit("change");
    if (response.complete && headers["content-type"]?.startsWith("application/json"))
      reply = JSON.parse(text);
    return { status, headers, text, reply, result: reply?.result, error: reply?.error, notifications };
  });

  /** The first notification, past or future, that has this method or fits, and that `next` has not yet given. */
  async function next(wanted: string | ((notification: Wire) => unknown) = () => true) {
    const fits = typeof wanted === "string" ? ({ method }: Wire) => method === wanted : wanted;
    for (;;) {
      const found = notifications.find((notification) => !taken.has(notification) && fits(notification));
      if (found) {
        taken.add(found);
        return found;
      }
      if (ended) throw new Error(`The response (${status}) ended without ${wanted}: ${text.slice(-1000)}`);
      await new Promise((resolve) => response.once("change", resolve));
    }
  }

  return { status, headers, notifications, next, done, close: () => void response.destroy() };
}
