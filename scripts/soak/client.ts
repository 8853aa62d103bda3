// One caller's client, of either era, on one endpoint. It checks that all it is shown is its own, and allowed.

import { topicOf } from "../../test/servers/ledger-session.mjs";
import { bearer } from "../../test/support/fleet.ts";
import { answersFor } from "../../test/support/ledger.ts";
import type { TRANSPORTS } from "../../test/support/legacy-session.ts";
import type { RequestOptions } from "../../test/support/modern-client.ts";
import { answerTo } from "../../test/support/questions.ts";
import type { Books, Expected, Outcome, Wire } from "./books.ts";
import { LOCAL_SERVERS, LOCALS, MERGED_SERVERS, REGULARS, TOOLS, tokenOf, toolsOf } from "./policy.ts";
import type { Random } from "./random.ts";
import type { Stage } from "./stage.ts";

const ATTEMPTS = 3;
/** Once a client has waited this long for a server, its merged lists may leave that one out. */
const LIST_WAIT_MS = 1000;
/** How the bridge says that a tool or a server does not exist. */
const ABSENT = ["unknown tool", "not found"];
/** How a call ends if its caller loses the server meanwhile, and so its session there. */
const WITHDRAWN = ["session_lost", "upstream_closed", "draining"];

export type Era = "modern" | "legacy";
/** At the server's own path, on the merged endpoint, or on the one with search. */
export type Way = "direct" | "merged" | "search";

/** What each visit and each fault is given. */
export interface Scene {
  readonly stage: Stage;
  readonly books: Books;
  readonly name: string;
  readonly random: Random;
  readonly era: Era;
}

export interface ClientOptions {
  readonly server: string;
  readonly way?: Way;
  /** By default, anybody who may use all of the server. */
  readonly caller?: string;
  readonly transport?: (typeof TRANSPORTS)[number];
  /** Keeps away from the replica that is never replaced. */
  readonly mortalOnly?: boolean;
}

/** A call of a tool. Its key is one that no other call has. */
export interface ToolCall {
  readonly server: string;
  readonly name: string;
  readonly arguments: Wire;
  readonly started: number;
}

export abstract class Client {
  readonly caller: string;
  readonly server: string;
  readonly way: Way;
  readonly credentials: ReturnType<typeof bearer>;
  #calls = 0;
  #hasWaited = false;

  constructor(
    readonly scene: Scene,
    readonly options: ClientOptions,
  ) {
    this.server = options.server;
    this.way = options.way ?? "direct";
    this.caller =
      options.caller ?? scene.random.pick(LOCAL_SERVERS.includes(this.server) ? LOCALS : REGULARS);
    this.credentials = bearer(tokenOf(this.caller));
  }

  /** Sends one request, and accounts for it. */
  protected abstract send(
    method: string,
    params: object,
    expected?: Expected,
    options?: RequestOptions,
  ): Promise<Outcome>;
  /** Makes a call, and answers its questions. */
  protected abstract converse(call: ToolCall, expected: Expected): Promise<Outcome>;
  /** Has a call run as a task, and fetches its result. */
  protected abstract followTask(call: ToolCall): Promise<Outcome>;

  /** The endpoint on any replica. */
  url(): string {
    const { stage, random } = this.scene;
    const bridges = stage.bridges.slice(this.options.mortalOnly ? 1 : 0);
    const { url } = random.pick(bridges.filter((bridge) => !stage.retired.has(bridge)));
    return `${url}/${this.way === "direct" ? this.server : this.way}`;
  }

  toString(): string {
    return `${this.scene.name} (${this.caller}, ${this.scene.era}, ${this.way}, ${this.server})`;
  }

  /** Sends a request again whenever the bridge says that it has not run. The ledger shows if that was true. */
  async request(...request: Parameters<Client["send"]>): Promise<Outcome> {
    for (let attempt = 1; ; attempt++) {
      const outcome = await this.send(...request);
      if (!outcome.error?.data?.retryable || attempt === ATTEMPTS) return outcome;
    }
  }

  prepare(name: string, args: object = {}, server = this.server): ToolCall {
    const key = `${this.caller}-${this.scene.name}.${++this.#calls}-${name}`;
    return { server, name, arguments: { key, ...args }, started: performance.now() };
  }

  paramsOf({ server, name, arguments: args }: ToolCall) {
    if (this.way === "direct") return { name, arguments: args };
    const merged = { name: `${server}__${name}`, arguments: args };
    if (this.way === "merged") return merged;
    return { name: name === "look" ? "call_read_only_tool" : "call_tool", arguments: merged };
  }

  /** The outcome has a `report` if the tool ran. A tool that the rules hide must not, and any other must. */
  async call(call: ToolCall, expected?: Expected): Promise<Outcome & { report?: Wire }> {
    const { books } = this.scene;
    const rights = () => this.rightsSince(call.started, call.server);
    const allows = (tools: string[]) => tools.includes(call.name);
    const byRules = (kind: string) =>
      (ABSENT.includes(kind) && !rights().every(allows)) ||
      (WITHDRAWN.includes(kind) && rights().some((tools) => tools.length === 0));
    const outcome = await this.converse(
      call,
      (kind, since) => byRules(kind) || Boolean(expected?.(kind, since)),
    );
    if (TOOLS.includes(call.name) && !rights().some(allows)) {
      books.forbidden.add(call.arguments.key);
      if (outcome.error) books.events.add("calls of hidden tools refused");
    }
    return { ...outcome, report: this.#checkResult(call, outcome) };
  }

  async runs(name: string, args?: object): Promise<boolean> {
    return Boolean((await this.call(this.prepare(name, args))).report);
  }

  async runsAsTask(): Promise<boolean> {
    const call = this.prepare("write", { ms: 150, task: true });
    return Boolean(this.#checkResult(call, await this.followTask(call)));
  }

  /** Lists or searches all tools, none of which may be hidden. It is `whole` if none is missing either. */
  async list(): Promise<{ names: string[]; whole: boolean }> {
    const { books } = this.scene;
    const started = performance.now();
    const direct = this.way === "direct";
    const search = { name: "search_tools", arguments: { query: `${TOOLS.join(" ")} connect`, limit: 50 } };
    const expected = (kind: string) => kind === "not found" && this.lackedServerSince(started);
    const { result } = await (this.way === "search"
      ? this.request("tools/call", search, expected)
      : this.request("tools/list", {}, expected));
    const tools = (result?.structuredContent ?? result)?.tools;
    if (!tools) return { names: [], whole: false };

    const names: string[] = tools.map(({ name }: Wire) => (direct ? `${this.server}__${name}` : name));
    for (const name of names) {
      const [server, tool] = name.split("__");
      const allows = (tools: string[]) => (tool === "connect" ? tools.length > 0 : tools.includes(tool));
      books.check(this.rightsSince(started, server).some(allows), `${this} was shown ${name}`);
    }
    const missing = (direct ? [this.server] : MERGED_SERVERS)
      .filter((server) => !names.includes(`${server}__connect`))
      .flatMap((server) =>
        TOOLS.filter((tool) => this.rightsSince(started, server).every((tools) => tools.includes(tool))).map(
          (tool) => `${server}__${tool}`,
        ),
      )
      .filter((name) => !names.includes(name));
    const ms = Math.round(performance.now() - started);
    this.#hasWaited ||= ms >= LIST_WAIT_MS;
    const mayBeShort = !direct && (this.#hasWaited || books.excuses("short list", started));
    books.check(
      missing.length === 0 || mayBeShort,
      `${this} was not shown ${missing.join(", ")}, in ${ms} ms`,
    );
    return { names, whole: missing.length === 0 };
  }

  /** The caller's tools on a server, by each edition of the rules that may have been in force since then. */
  rightsSince(time: number, server: string): string[][] {
    return this.scene.stage.editionsSince(time).map((edition) => toolsOf(edition, this.caller, server));
  }

  protected lackedServerSince(time: number): boolean {
    return this.way === "direct" && this.rightsSince(time, this.server).some((tools) => tools.length === 0);
  }

  /** A question must be from one of the `calls`, or else be the caller's own and marked as a guess. */
  protected async answer(question: Wire, calls: ToolCall[], guessed: boolean): Promise<object> {
    const { stage, books } = this.scene;
    const { mode, url, message } = question.params;
    if (mode === "url") {
      const since = Math.min(...calls.map(({ started }) => started));
      return {
        action: (await stage.logins.open(url, this.caller, this.server, since)) ? "accept" : "decline",
      };
    }
    books.events.add(guessed ? "questions marked as guesses" : "questions unmarked");
    const owners = guessed ? [`${this.caller}-`] : calls.map((call) => `${topicOf(call.arguments)} `);
    books.check(
      owners.some((owner) => message.startsWith(owner)),
      `${this} was asked "${message}" in ${calls.map((call) => call.arguments.key)}`,
    );
    return answerTo(question);
  }

  /** What the tool says of a call that has run. It must be the call's own, and from its caller's own session. */
  #checkResult({ arguments: args }: ToolCall, { result }: Outcome): Wire {
    const { books } = this.scene;
    const { key, questions = 0, bytes = 0 } = args;
    const report = result?.structuredContent;
    if (!report) return undefined;
    const own =
      report.key === key &&
      (report.owner ?? this.caller) === this.caller &&
      report.answers.join() === answersFor(topicOf(args), questions).join() &&
      Buffer.byteLength(result.content[0].text) === bytes;
    books.check(own, `${key} got the result ${JSON.stringify(report)}`);
    books.succeeded.add(key);
    books.served.add(this.caller);
    return report;
  }
}
