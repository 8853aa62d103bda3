/** The audit log's lines, and the payloads that `audit.payloads` keeps. It is loaded only if one of them is on. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Call } from "../../protocol/call.ts";
import { decode } from "../../protocol/json/bytes.ts";
import { codeOf, type Id, NULL_ID, type Reply } from "../../protocol/message.ts";
import { isModern } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import type { Question } from "../../protocol/questions.ts";
import { type Activity, type Auditor, serverOf } from "./activity.ts";
import type { AuditFile } from "./audit-file.ts";
import { excerptOfReply, payloadText, withoutSecrets } from "./payloads.ts";
import type { QuestionRecord, RefusedRequest, Round } from "./records.ts";

const VERSION = 1;
const MAX_TEXT_LENGTH = 256;
/** How long a stop waits for the last requests, which have been cancelled by then. */
const LAST_LINES_MS = 2000;
const POLL_MS = 5;
/** Beyond this many calls that wait, the page does without their payloads. */
const MAX_PAUSED_WITH_PAYLOADS = 500;

/** Where replicas tell each other which call a handle belongs to. */
interface SharedIds {
  put(handle: string, id: string): Promise<void>;
  get(handle: string): Promise<string | undefined>;
}

export interface AuditOptions {
  readonly file: AuditFile | undefined;
  readonly payloads: boolean;
  /** Set if there may be other replicas. */
  readonly sharedIds: SharedIds | undefined;
}

export class Audit implements Auditor {
  readonly #activity: Activity;
  readonly #options: AuditOptions;
  /** The lookups of rounds whose call may have begun on another replica. */
  readonly #lookups = new WeakMap<Round, Promise<unknown>>();
  /** How many lines wait for an id or an answer. */
  #delayed = 0;
  #clock = { ms: 0, text: "" };

  constructor(activity: Activity, options: AuditOptions) {
    this.#activity = activity;
    this.#options = options;
  }

  began(round: Round, { params }: Call): void {
    const { call, presented } = round;
    const { payloads, sharedIds } = this.#options;
    if (payloads) call.payloads ??= { arguments: payloadText(params.get("arguments")) };
    if (!presented || !sharedIds || call.foreignId || !call.rounds[0]?.presented) return;
    const lookup = sharedIds.get(presented).then((id) => {
      call.foreignId ??= id;
    });
    // Without Redis the line still goes out, under an id of its own.
    this.#lookups.set(
      round,
      lookup.catch(() => {}),
    );
  }

  ended(round: Round, request: Call, reply: Reply): void {
    const { call } = round;
    const { conversations } = this.#activity;
    if (call.payloads) call.payloads.result = excerptOfReply(reply);
    const line = this.#options.file && this.#lineOf(round, request.id, reply);
    if (round.issued && conversations.paused.size > MAX_PAUSED_WITH_PAYLOADS) call.payloads = undefined;
    if (!line) return;
    // On a direct pipe, the request on whose stream a question went out may end before the answer comes.
    const answered = round.questions.length > 0 ? conversations.answered.get(round) : undefined;
    const lookup = round.presented ? this.#lookups.get(round) : undefined;
    if (answered || lookup) void this.#writeAfter([answered, lookup], round, structuredClone(line));
    else this.#write(round, line);
  }

  refused({ failure: { reason, message }, caller, endpoint, http, request = {} }: RefusedRequest): void {
    const { id = NULL_ID, method, params } = request;
    const line = {
      v: VERSION,
      time: this.#now(),
      caller: caller ?? null,
      server: endpoint ?? null,
      method: method?.slice(0, MAX_TEXT_LENGTH) ?? null,
      name: params && this.#activity.nameIn(params, factsOf(method ?? "")),
      era: params && (isModern(params) ? "modern" : "legacy"),
      outcome: "refused",
      requestId: textOf(id),
      reason,
      cause: message.slice(0, MAX_TEXT_LENGTH),
      ...http,
    };
    this.#options.file?.write(JSON.stringify(line));
  }

  messageOf({ params }: Question): string | undefined {
    return this.#options.payloads
      ? withoutSecrets(params.string("message")?.slice(0, MAX_TEXT_LENGTH))
      : undefined;
  }

  reopen(): void {
    this.#options.file?.reopen();
  }

  async close(): Promise<void> {
    const deadline = performance.now() + LAST_LINES_MS;
    while (this.#activity.running.length + this.#delayed > 0 && performance.now() < deadline)
      await sleep(POLL_MS);
    await this.#options.file?.close();
  }

  #lineOf(round: Round, requestId: Id, reply: Reply): Record<string, unknown> {
    const { call, method, outcome, startedAt, endedAt = startedAt, questions } = round;
    const server = serverOf(call);
    return {
      v: VERSION,
      time: this.#now(),
      caller: call.caller,
      server,
      endpoint: server === call.endpoint ? undefined : call.endpoint,
      method,
      name: call.name,
      era: call.era,
      outcome,
      ms: Math.round((endedAt - startedAt) * 10) / 10,
      id: undefined,
      requestId: textOf(requestId),
      reason: reply.failure?.reason,
      code: codeOf(reply),
      questions: questions.length > 0 ? questions.map(describeQuestion) : undefined,
      answers: undefined,
      arguments: method === call.method ? call.payloads?.arguments : undefined,
      result: call.payloads?.result,
    };
  }

  async #writeAfter(awaited: unknown[], round: Round, line: Record<string, unknown>): Promise<void> {
    this.#delayed++;
    await Promise.all(awaited);
    this.#delayed--;
    this.#write(round, line);
  }

  /** Fills in the two members that a line may have had to wait for. */
  #write({ call, issued, answers }: Round, line: Record<string, unknown>): void {
    const id = this.#activity.idOf(call);
    if (issued) this.#options.sharedIds?.put(issued, id).catch(() => {});
    line.id = id;
    if (answers.length > 0) line.answers = answers;
    this.#options.file?.write(JSON.stringify(line));
  }

  /** Formatting a date costs as much as the rest of a line, and under load many lines share a millisecond. */
  #now(): string {
    const ms = Date.now();
    if (ms !== this.#clock.ms) this.#clock = { ms, text: new Date(ms).toISOString() };
    return this.#clock.text;
  }
}

function describeQuestion({ key, kind, message, guessed }: QuestionRecord): object {
  return { key, kind, message, guessed: guessed || undefined };
}

/** A JSON-RPC id as text, without its quotes. */
function textOf(id: Id): string | undefined {
  if (id === NULL_ID) return undefined;
  return decode((id[0] === '"' ? id.slice(1, -1) : id).slice(0, MAX_TEXT_LENGTH));
}
