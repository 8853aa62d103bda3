// A server that the test plays. It answers the routine requests itself, and leaves the rest to the test.
import { Journal } from "../../support/journal.ts";
import { MODERN } from "../../support/modern-client.ts";
import { say, type Wire } from "../conformance/fixture.ts";

export const INFO = { name: "puppet", version: "1.0.0" };
export const CAPABILITIES = {
  tools: { listChanged: true },
  prompts: { listChanged: true },
  resources: { listChanged: true, subscribe: true },
  logging: {},
};

export interface Script {
  /** Legacy by default. A server of both eras stays legacy once it has seen `initialize`. */
  era?: "legacy" | "modern" | "both";
  capabilities?: object;
  /** What `tools/list` holds. Any other name may be called too. */
  tools?: object[];
  /** Handlers by method, in place of the routine ones. */
  on?: Record<string, (message: Received) => unknown>;
  /** Runs for each new process. Its messages wait until this has resolved. */
  started?: (session: Session) => unknown;
}

/** A message from the bridge, with the means to respond on its own stream. */
export type Received = Wire;
export type Session = Wire;

export function formOf(message: string) {
  return { message, requestedSchema: { type: "object", properties: { word: { type: "string" } } } };
}

export class Puppet {
  readonly received = new Journal<Received>();
  readonly started = new Journal<Session>();
  #lastId = 0;

  constructor(readonly script: Script) {}

  /** The processes or HTTP sessions that have not ended. */
  get live(): Session[] {
    return this.started.entries.filter((session) => !session.over);
  }

  /** The next message with this method, or the next call of this tool. */
  next(wanted: string | ((message: Received) => unknown)): Promise<Received> {
    return this.received.next(typeof wanted === "string" ? named(wanted) : wanted, wanted);
  }

  seen(wanted: string): Received[] {
    return this.received.entries.filter(named(wanted));
  }

  /** Adds a connection that `write` sends one message on. */
  open(write: (text: string) => void, details: object = {}): Session {
    const session: Session = { number: this.started.entries.length, ...details, ...this.#voice(write) };
    session.ended = new Promise<void>((resolve) => {
      session.end = () => {
        session.over = true;
        resolve();
      };
    });
    /** After this, each side has read all that the other wrote before. */
    session.sync = () => session.request("ping").answer;
    this.started.add(session);
    return session;
  }

  /** Takes a message. On HTTP, `write` goes to its own response. */
  take(session: Session, line: string, write = session.write, details: object = {}) {
    const message = JSON.parse(line);
    const respond = (member: string) => write(`{"jsonrpc":"2.0","id":${message.id},${member}}`, true);
    const received = Object.assign(message, this.#voice(write), details, {
      session,
      line,
      replyRaw: (json: string) => respond(`"result":${json}`),
      reply: (result: object = {}) => received.replyRaw(JSON.stringify(result)),
      say: (words: string) => received.reply(say(words)),
      fail: (code: number, message: string, data?: unknown) =>
        respond(`"error":${JSON.stringify({ code, message, data })}`),
    });
    this.received.add(received);
    if (message.method) (this.script.on?.[message.method] ?? ((m) => this.routine(m)))(received);
  }

  routine(message: Received) {
    const { era = "legacy", capabilities = CAPABILITIES, tools = [] } = this.script;
    const { method, params, session } = message;
    const modern = era === "modern" || (era === "both" && !session.greeting);
    const reply = (result: object) => message.reply(modern ? { resultType: "complete", ...result } : result);
    const hints = modern ? { ttlMs: 0, cacheScope: "private" } : {};

    if (method === "server/discover") {
      const _meta = { "io.modelcontextprotocol/serverInfo": INFO };
      if (modern) reply({ supportedVersions: [MODERN], capabilities, _meta, ...hints });
      else message.fail(-32601, "Method not found");
    } else if (method === "initialize" && era === "modern") {
      message.fail(-32022, "Unsupported version", { supported: [MODERN], requested: params.protocolVersion });
    } else if (method === "initialize") {
      session.greeting = params;
      message.reply({ protocolVersion: params.protocolVersion, capabilities, serverInfo: INFO });
    } else if (/^(ping|logging\/setLevel|resources\/(un)?subscribe)$/.test(method)) {
      reply({});
    } else if (method === "tools/list") {
      reply({ tools: tools.map((tool) => ({ inputSchema: { type: "object" }, ...tool })), ...hints });
    } else if (method === "tools/call" && params.name === "where") {
      reply(say(`${modern ? "modern" : "legacy"} ${session.number}`));
    } else if (method === "tools/call" && params.name === "ask") {
      const { answer } = message.elicit(params.arguments?.message ?? "Which word?");
      answer.then(({ result }: Wire) => message.say(result?.content?.word ?? result?.action ?? "refused"));
    }
  }

  #voice(write: (text: string) => void) {
    const send = (message: object) => write(JSON.stringify({ jsonrpc: "2.0", ...message }));
    let position = 0;
    const request = (method: string, params?: object, id: unknown = ++this.#lastId) => {
      send({ id, method, params });
      const isAnswer = (message: Received) => !message.method && message.id === id;
      const { received } = this;
      return {
        id,
        /** What a modern client sees it as, if its id is no word. */
        key: method === "roots/list" ? "roots" : method === "ping" ? "" : String(++position),
        get answer() {
          return received.first(isAnswer, `the answer to ${method}`);
        },
        answers: () => received.entries.filter(isAnswer),
        withdraw: () => send({ method: "notifications/cancelled", params: { requestId: id } }),
      };
    };
    return {
      write,
      request,
      elicit: (message: string, id?: unknown) => request("elicitation/create", formOf(message), id),
      notify: (method: string, params?: object) => send({ method: `notifications/${method}`, params }),
    };
  }
}

function named(wanted: string) {
  return ({ method, params }: Received) =>
    method === wanted || (method === "tools/call" && params.name === wanted);
}
