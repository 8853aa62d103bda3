// How a client of each era sends a request, answers questions and follows a task.

import { setTimeout as sleep } from "node:timers/promises";
import { WITH_TASKS } from "../../test/support/ledger.ts";
import { type LegacySession, legacySession, TRANSPORTS } from "../../test/support/legacy-session.ts";
import { modernClient, type RequestOptions } from "../../test/support/modern-client.ts";
import { ASKABLE } from "../../test/support/questions.ts";
import type { Expected, Outcome, Wire } from "./books.ts";
import { Client, type ClientOptions, type Scene, type ToolCall } from "./client.ts";
import { TIMEOUTS } from "./stage.ts";

/** The record of a session is renewed only after a tenth of `idleMs`, so it may expire that much sooner. */
export const SURELY_KEPT_MS = 0.9 * TIMEOUTS.idleMs;

/** Runs `use` with a client of the scene's era. Resolves to false if a legacy one gets no session. */
export async function withClient(
  scene: Scene,
  options: ClientOptions,
  use: (client: Client) => Promise<boolean>,
): Promise<boolean> {
  if (scene.era === "modern") return use(new ModernClient(scene, options));
  const client = new LegacyClient(scene, options);
  try {
    return (await client.open()) && (await use(client));
  } finally {
    await client.close();
  }
}

/** What the bridge keeps for `ms` is gone if the client, on a slow machine, comes back later. */
function expiry(since: number, ms: number): Expected {
  return (kind) => kind === "error -32602" && performance.now() - since > ms;
}

export class ModernClient extends Client {
  /** A raw client of any replica. */
  raw() {
    return modernClient(this.url(), { capabilities: ASKABLE, ...this.credentials });
  }

  protected async send(method: string, params: object, expected?: Expected, options?: RequestOptions) {
    const { books } = this.scene;
    const send = (id: string) => this.raw().request(method, params, { ...options, id });
    const outcome = await books.account(`${this} ${method}`, send, expected);
    const strays = outcome.notifications?.length;
    books.check(!strays, `${this} got ${strays} notifications that are another request's`);
    return outcome;
  }

  protected async converse(call: ToolCall, expected: Expected) {
    const { random } = this.scene;
    const params = this.paramsOf(call);
    let sent = performance.now();
    let outcome = await this.request("tools/call", params, expected);
    while (outcome.result?.resultType === "input_required") {
      const { inputRequests = {}, requestState, _meta } = outcome.result;
      const inputResponses: Record<string, object> = {};
      for (const [key, question] of Object.entries(inputRequests))
        inputResponses[key] = await this.answer(question, [call], Boolean(_meta?.["mcp-bridge/askedBy"]));
      await sleep(random.between(0, 100));
      const late = expiry(sent, TIMEOUTS.parkMs);
      const retry = () =>
        this.request(
          "tools/call",
          { ...params, inputResponses, requestState },
          (...what) => late(...what) || expected(...what),
        );
      // A modern server would run a repeated retry again, and so would a login. For a parked call the bridge must not.
      const repeats = ["legacy", "shared", "remote-legacy"].includes(call.server) && random.oneIn(5);
      sent = performance.now();
      const outcomes = await Promise.all(repeats ? [retry(), retry()] : [retry()]);
      outcome = outcomes.find((each) => each.result) ?? outcomes[0];
    }
    return outcome;
  }

  protected async followTask(call: ToolCall) {
    const options = { capabilities: WITH_TASKS };
    const late = expiry(call.started, TIMEOUTS.taskMs);
    let { result } = await this.request("tools/call", this.paramsOf(call), undefined, options);
    while (result?.status === "working") {
      await sleep(100);
      ({ result } = await this.request("tasks/get", { taskId: result.taskId }, late, options));
    }
    return result ?? {};
  }
}

class LegacyClient extends Client {
  readonly #transport = this.options.transport ?? this.scene.random.pick(TRANSPORTS);
  readonly #opened = performance.now();
  /** The calls that may ask. One that has failed may still be running on its server. */
  readonly #unfinished = new Set<ToolCall>();
  #session: LegacySession | undefined;
  /** When it sent the last request that it knows to have reached its session. */
  #lastSeen = this.#opened;
  #askedAt = 0;

  override toString(): string {
    return `${super.toString()} over ${this.#transport}`;
  }

  async open(): Promise<boolean> {
    const answer = (question: Wire) => {
      this.#askedAt = performance.now();
      return this.answer(question, [...this.#unfinished], false);
    };
    const { result } = await this.#account("initialize", async (greetingId) => {
      const options = { ...this.credentials, answer, greetingId };
      this.#session = await legacySession(this.#transport, () => this.url(), options);
      return this.#session.greeting;
    });
    if (result && this.scene.random.oneIn(2)) await this.#session?.listen().catch(() => {});
    return Boolean(result);
  }

  async close(): Promise<void> {
    const { books, random } = this.scene;
    books.check(!this.#session?.strays.length, `${this} got replies that it had not asked for`);
    await this.#session?.close(random.oneIn(3));
  }

  protected send(method: string, params: object, expected?: Expected) {
    return this.#account(method, (id) => this.#session.request(method, params, { id }), expected);
  }

  protected async converse(call: ToolCall, expected: Expected) {
    this.#unfinished.add(call);
    // This client sends an answer only once, so the call waits in vain if that is cut off.
    const unanswered = (kind: string, since: number) =>
      kind === "timeout" && this.#askedAt > since && this.scene.books.excuses("cut off", since);
    const outcome = await this.request(
      "tools/call",
      this.paramsOf(call),
      (...what) => unanswered(...what) || expected(...what),
    );
    if (outcome.result) this.#unfinished.delete(call);
    return outcome;
  }

  protected async followTask(call: ToolCall) {
    const { result } = await this.request("tools/call", { ...this.paramsOf(call), task: {} });
    if (!result) return {};
    return this.request(
      "tasks/result",
      { taskId: result.task.taskId },
      expiry(call.started, TIMEOUTS.taskMs),
    );
  }

  async #account(method: string, send: (id: string) => Promise<Outcome>, expected?: Expected) {
    const { books } = this.scene;
    const sent = performance.now();
    const mayHaveEnded = (kind: string) =>
      ["not found", "cut off"].includes(kind) &&
      (this.lackedServerSince(this.#opened) ||
        performance.now() - this.#lastSeen > SURELY_KEPT_MS ||
        // Only a session over Streamable HTTP outlives its connection.
        books.excuses(this.#transport === "streamable" ? kind : "cut off", this.#opened));
    const outcome = await books.account(
      `${this} ${method}`,
      send,
      (kind, since) => mayHaveEnded(kind) || Boolean(expected?.(kind, since)),
    );
    if (outcome.result) this.#lastSeen = Math.max(this.#lastSeen, sent);
    return outcome;
  }
}
