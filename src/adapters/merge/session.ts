import type { Call, LegacyClient, LegacyService } from "../../protocol/call.ts";
import { methodNotFound } from "../../protocol/errors.ts";
import { jsonArray } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import {
  EMPTY_REPLY,
  INITIALIZED,
  type Notification,
  NULL_ID,
  notification,
  type Reply,
} from "../../protocol/message.ts";
import { checkLogLevel, Meta } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import { ROOTS_CHANGED } from "../../protocol/questions.ts";
import { negotiate } from "../../protocol/revisions.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";
import type { ChangingList } from "../../protocol/subscriptions.ts";
import { initializeResult } from "../../protocol/translate/to-legacy-handshake.ts";
import { within } from "../../runtime/deadline.ts";
import { aborted, Stop } from "../../runtime/stop.ts";
import { declaredIn } from "../legacy-session.ts";
import { describeMerged } from "./describe.ts";
import { formatCursor, parseCursor } from "./join.ts";
import type { Member } from "./member.ts";
import { MemberClient } from "./member-client.ts";
import { serveMerged } from "./merge.ts";
import { withEach, withText } from "./rewrite.ts";
import { FIRST_WAIT_MS, WAIT_MS } from "./source.ts";
import { MergedView, type MergeState } from "./view.ts";

/**
 * A legacy client's session on a merged endpoint. Behind it the client has a session of its own on each server,
 * just as at that server's own path. Each is opened when it is first needed.
 */
export class MergedSession implements LegacyService {
  readonly view: MergedView;
  readonly #closing = new Stop();
  /** Aborts when the client has finished its handshake, or has gone. */
  readonly #handshaken = new Stop();
  readonly closed = aborted(this.#closing);
  readonly #shared: MergeState;
  readonly #client: LegacyClient;
  readonly #record: SessionRecord;
  readonly #members = new Map<string, MemberClient>();

  constructor(shared: MergeState, client: LegacyClient, record: SessionRecord) {
    const declared = declaredIn(record.initialize);
    this.#shared = shared;
    this.#client = client;
    this.#record = record;
    this.view = new MergedView(shared, {
      // Servers list by the client's name too, such as tools for one editor alone.
      key: JSON.stringify([
        client.caller.name,
        declared.revision,
        declared.profile.json,
        record.initialize.object("clientInfo")?.string("name"),
      ]),
      callOf: (method, params = Fields.EMPTY) => ({
        ...declared,
        id: NULL_ID,
        method,
        params,
        caller: client.caller,
        client,
        era: "legacy",
        signal: this.#closing,
        notify() {},
      }),
      sessionOn: (member) => this.#sessionOn(member),
    });
  }

  get busy(): boolean {
    return [...this.#members.values()].some(({ session }) => session.busy);
  }

  get awaitedTasks(): number {
    return [...this.#members.values()].reduce((sum, { session }) => sum + session.awaitedTasks, 0);
  }

  async handle(call: Call): Promise<Reply> {
    // Not every client sends `initialized`.
    if (call.method !== "initialize" && call.method !== "ping") this.#handshaken.abort();
    switch (call.method) {
      case "initialize":
        return { result: await this.#initialize(call) };
      case "ping":
        return EMPTY_REPLY;
      case "logging/setLevel":
        return this.#setLevel(call);
      case "tasks/list":
        return this.#listTasks(call);
      default:
        if (factsOf(call.method).only === "modern") throw methodNotFound();
        return serveMerged(this.view, { ...call, session: this }, this.#shared.search);
    }
  }

  notification(message: Notification): void {
    // Each server gets its own `initialized`, right after its handshake.
    if (message.method === INITIALIZED) {
      this.view.watchers.add(this);
      this.#handshaken.abort();
      return;
    }
    if (message.method === ROOTS_CHANGED) for (const source of this.view.opened) source.rootsChanged();
    for (const member of this.#members.values()) member.tellServer(message);
  }

  announce({ method }: ChangingList): void {
    this.#client.notify(notification(method));
  }

  /** Follows a reload to the servers as they are now. */
  reloaded(): void {
    for (const [name, client] of this.#members) {
      const member = this.#shared.members.find((member) => member.name === name);
      if (member) client.moveTo(member);
      else client.end();
    }
    this.view.reloaded();
  }

  close(): void {
    this.#closing.abort();
    this.#handshaken.abort();
    this.view.watchers.clear();
    for (const { session } of this.#members.values()) session.close();
  }

  #sessionOn(member: Member): MemberClient {
    // A closure that held `member` would keep it in memory after a reload has replaced it.
    const { name } = member;
    const known = this.#members.get(name);
    if (known) return known;
    const merged = {
      client: this.#client,
      view: this.view,
      handshaken: this.#handshaken,
      closing: this.#closing,
    };
    const client = new MemberClient(merged, member, this.#record.member(name), () => {
      this.#members.delete(name);
      this.#record.forgetMember(name);
    });
    if (this.#closing.aborted) client.session.close();
    this.#members.set(name, client);
    return client;
  }

  async #initialize(call: Call): Promise<Fields> {
    const revision = negotiate(call.revision);
    const described = await describeMerged(this.view, call);
    return initializeResult(
      described.withMeta({ [Meta.serverInfo]: described.get("serverInfo") }),
      revision,
      "",
    );
  }

  async #setLevel(call: Call): Promise<Reply> {
    checkLogLevel(call.params);
    const told = this.view.opened.map(async (source) => {
      void this.#members.get(source.member.name)?.session.record.note(call);
      if (source.awake && source.offers("logging")) await source.consult(call);
    });
    await within(WAIT_MS, Promise.all(told));
    return EMPTY_REPLY;
  }

  /** The first page of each server's tasks, and then their later pages one at a time. */
  async #listTasks(call: Call): Promise<Reply> {
    const given = call.params.string("cursor");
    const [first, ...rest] = given ? parseCursor(given) : [];
    const sources = this.view.opened.filter(
      (source) => source.awake && source.offers("tasks") && (!first || source.member.name === first[0]),
    );
    const pages = sources.map(async (source) => {
      const asked = source.consult({ ...call, params: Fields.of({ cursor: first?.[1] }) });
      const page = (await within(FIRST_WAIT_MS, asked))?.result ?? Fields.EMPTY;
      const next = page.string("nextCursor");
      if (next) rest.push([source.member.name, next]);
      return (
        elementsOf(
          withEach(page, "tasks", (task) => withText(task, "taskId", source.markTask)).get("tasks"),
        ) ?? []
      );
    });
    const tasks = jsonArray((await Promise.all(pages)).flat());
    return { result: Fields.EMPTY.with({ tasks, nextCursor: formatCursor(rest) }) };
  }
}
