// A client of either era that does little besides matching ids, so that the proxy gets the machine.
import { eraOf, type Running, type Trial, transportOf } from "../row.ts";
import { type Headers, WIRES } from "./wires.ts";

const PREFIX = "io.modelcontextprotocol/";
const CLIENT_INFO = { name: "bench", version: "1.0.0" };
const REVISIONS = { modern: "2026-07-28", legacy: "2025-11-25" };

export type Params = Readonly<Record<string, unknown>>;

export interface Question {
  readonly params: { readonly message: string };
}

export interface Result {
  readonly resultType?: string;
  readonly content?: readonly { readonly text: string }[];
  readonly structuredContent?: unknown;
  readonly tools?: readonly { readonly name: string }[];
  readonly inputRequests?: Readonly<Record<string, Question>>;
  readonly requestState?: string;
  readonly taskId?: string;
  readonly status?: string;
}

export type Client = Awaited<ReturnType<typeof connect>>;

/** Answers with the question's own first line, which shows whose question it was. */
export function answer({ params }: Question): object {
  return { action: "accept", content: { word: params.message.split("\n")[0] } };
}

/** Unique across clients, as the byte relay needs. */
let lastId = 0;

/** Connects by the row's client side, with the handshake if that is legacy. */
export async function connect(trial: Trial, proxy: Running) {
  const { row, scope } = trial;
  const { capabilities = {} } = row.workload;
  const side = proxy.client ?? row.client;
  const era = eraOf(side);
  const version = { "mcp-protocol-version": REVISIONS[era] };
  const _meta = {
    [`${PREFIX}protocolVersion`]: REVISIONS.modern,
    [`${PREFIX}clientCapabilities`]: capabilities,
    [`${PREFIX}clientInfo`]: CLIENT_INFO,
  };
  const pending = new Map<number, { resolve(result: Result): void; reject(error: Error): void }>();
  const send = (message: object) => wire.send(JSON.stringify({ jsonrpc: "2.0", ...message }), version);

  function receive(message: { id?: number; method?: string; result?: Result; error?: object } & Question) {
    const { id, method, result, error } = message;
    if (method !== undefined) {
      if (id === undefined) client.onNotification(method);
      else if (method === "ping") send({ id, result: {} });
      else client.onQuestion(() => send({ id, result: answer(message) }));
      return;
    }
    const waiter = pending.get(Number(id));
    if (!waiter) throw new Error(`A reply to no request: ${JSON.stringify(message).slice(0, 300)}`);
    pending.delete(Number(id));
    if (result) waiter.resolve(result);
    else waiter.reject(new Error(`The reply is an error: ${JSON.stringify(error)}`));
  }

  function encode(id: unknown, method: string, params: Params): { body: string; headers: Headers } {
    const modern = era === "modern";
    const body = JSON.stringify({
      jsonrpc: "2.0",
      id,
      method,
      params: modern ? { ...params, _meta } : params,
    });
    const headers: Headers = { ...version };
    const name = params.name ?? params.taskId;
    if (modern) headers["mcp-method"] = method;
    if (modern && name) headers["mcp-name"] = String(name);
    return { body, headers };
  }

  const client = {
    onNotification(_method: string) {},

    /** A legacy client answers when this says so. */
    onQuestion(reply: () => void) {
      reply();
    },

    request(method: string, params: Params): Promise<Result> {
      return new Promise((resolve, reject) => {
        const { body, headers } = encode(++lastId, method, params);
        pending.set(lastId, { resolve, reject });
        wire.send(body, headers);
      });
    },

    /** The same request as bytes of HTTP, for wrk. */
    rawRequest(id: unknown, method: string, params: Params, own?: Headers): string {
      const { body, headers } = encode(id, method, params);
      const all = {
        host: new URL(proxy.origin).host,
        ...wire.headers,
        ...headers,
        ...own,
        "content-length": Buffer.byteLength(body),
      };
      const lines = Object.entries(all).map(([name, value]) => `${name}: ${value}`);
      return ["POST /mcp HTTP/1.1", ...lines, "", body].join("\r\n");
    },
  };

  const wire = await WIRES[transportOf(side)](trial, proxy, (text) => {
    try {
      receive(JSON.parse(text));
    } catch (error) {
      scope.fail(error);
    }
  });
  if (era === "legacy") {
    await client.request("initialize", {
      protocolVersion: REVISIONS.legacy,
      capabilities,
      clientInfo: CLIENT_INFO,
    });
    await send({ method: "notifications/initialized" });
    await wire.listen?.(version);
  }
  return client;
}
