/**
 * What one server offers to one client of a merged endpoint. Asking for a list never fails and never hangs.
 *
 * 1. A source is asleep for as long as what was remembered of it will do. It wakes, which starts the server,
 *    for a call, for a list that was not remembered, or because its lists are a day old.
 * 2. An awake source is asked for each list. If it has a last good one, it gets a second to answer; if not,
 *    five seconds, which include its start.
 * 3. That time runs from the request to the server, and not for each client's list anew. After a failure
 *    nobody waits at all.
 * 4. If a list comes after a client was given an older one or none, the change is announced.
 */

import type { Call, Handler } from "../../protocol/call.ts";
import { Code } from "../../protocol/errors.ts";
import { type Json, jsonArray } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { codeOf, failed, type Reply } from "../../protocol/message.ts";
import { doubling } from "../../runtime/backoff.ts";
import { within } from "../../runtime/deadline.ts";
import type { Logger } from "../../telemetry/log.ts";
import { contentsOf, KINDS, type Kind, offers, TOOLS } from "./kinds.ts";
import { type Member, markedTaskId } from "./member.ts";
import type { Recalled, RememberedLists } from "./remembered.ts";

export const FIRST_WAIT_MS = 5000;
export const WAIT_MS = 1000;
const GOOD_MS = 30_000;
const HOUR_MS = 3_600_000;
const MAX_PAGES = 200;
/** A server that could not be reached is tried again this often with nobody asking, over about eight minutes. */
const RETRIES = 8;
const retryMs = doubling(2000, 300_000);
const HANDSHAKE = "handshake";
const REMEMBERED = [...KINDS.values()].filter((kind) => kind.remembered);

/** What a source has from the client that it serves. */
export interface Viewer {
  /** A request of the endpoint's own, in the client's name. */
  callOf(method: string, params?: Fields): Call;
  /** What sets this client's lists apart from those of others. */
  readonly key: string;
  readonly log: Logger;
  readonly remembered: RememberedLists;
  /** A result that equals this one, so that many clients hold one copy of a list. */
  share(name: string, result: Fields): Fields;
  /** `late` says that the client has an older list. */
  changed(kind: Kind, late: boolean): void;
  /** The source's server has started. Resolves once the client would hear of its changes. */
  woke(source: ListSource): Promise<unknown>;
}

/** A legacy client's session on one server. */
export interface MemberSession extends Handler {
  /** Resolves to the server's reply to `initialize`. */
  handshake(): Promise<Reply>;
  /** The client's subscriptions by the server's own URIs, each with the URI that the client knows. */
  readonly subscribed: Map<string, string>;
}

interface Slot {
  /** The last good result, with all its pages. */
  known: Fields | undefined;
  loading: { readonly done: Promise<void>; readonly until: number } | undefined;
  /** Until then it will do for finding a name, unless a change is announced. */
  goodUntil: number;
  failed: boolean;
  /** A client has been answered without what is being loaded, or failed to load. */
  missed: boolean;
}

export class ListSource {
  readonly member: Member;
  /** Unset for a modern client. */
  readonly session: MemberSession | undefined;
  /** Whether a call has gone to the server, which may have changed its lists from those of a fresh session. */
  used = false;

  readonly markTask = (id: string) => markedTaskId(this.member, id);
  readonly #viewer: Viewer;
  readonly #slots = new Map<string, Slot>();
  readonly #recalled: Promise<void>;
  #stored: Recalled | undefined;
  #state: "asleep" | "waking" | "awake" = "asleep";
  /** Resolves when a waking source has its lists, and its client listens to it. */
  #settled: Promise<unknown> = Promise.resolve();
  #retries = 0;

  /** A source that is not `lazy` wakes at once. */
  constructor(member: Member, viewer: Viewer, session: MemberSession | undefined, lazy: boolean) {
    this.member = member;
    this.session = session;
    this.#viewer = viewer;
    this.#recalled = this.#recall().then((ageMs) => {
      if (!lazy || ageMs > 24 * HOUR_MS) this.#wake();
    });
  }

  get awake(): boolean {
    return this.#state === "awake";
  }

  /** The server's result of `initialize` or `server/discover`, if it has given one in time. */
  async handshake(): Promise<Fields | undefined> {
    await this.#recalled;
    const slot = this.#slot(HANDSHAKE);
    if (slot.known) return slot.known;
    this.#wake();
    return this.#wait(slot);
  }

  offers(name: string): boolean {
    return offers(this.#slot(HANDSHAKE).known ?? Fields.EMPTY, name);
  }

  /** The list as the server gives it now, however long that takes. Undefined if it fails. */
  async current(kind: Kind): Promise<Fields | undefined> {
    await this.#recalled;
    this.#wake();
    await this.#slot(HANDSHAKE).loading?.done;
    if (this.awake) await this.#load(kind);
    return this.awake && !this.#slot(kind.method).failed ? this.known(kind) : undefined;
  }

  /** The last good list, without asking. */
  known(kind: Kind): Fields | undefined {
    return this.#slot(kind.method).known;
  }

  /** The list as it is now, as far as that can be had in time. Unless it must be `fresh`, a recent one will do. */
  async list(kind: Kind, fresh: boolean): Promise<Fields | undefined> {
    const slot = this.#slot(kind.method);
    const handshake = await this.handshake();
    if (!handshake) slot.missed = true;
    if (!handshake || !offers(handshake, kind.offeredBy)) return undefined;
    if (slot.known && (this.#state === "asleep" || (!fresh && performance.now() < slot.goodUntil)))
      return slot.known;
    this.#wake();
    const starting = this.#slot(HANDSHAKE);
    if (!this.awake && !slot.known) await this.#wait(starting);
    if (this.awake) this.#load(kind);
    else slot.missed = true;
    return this.#wait(slot);
  }

  /** Readies the source for a first call, so that its lists are still those of a fresh session. */
  async prepare(): Promise<void> {
    await this.#recalled;
    this.#wake();
    await within(FIRST_WAIT_MS, Promise.resolve(this.#slot(HANDSHAKE).loading?.done));
    await within(WAIT_MS, this.#settled);
    this.used = true;
  }

  /** The server has announced a change, which also shows that it is worth waiting for again. */
  heard(capability: string): void {
    for (const kind of KINDS.values()) {
      if (kind.offeredBy !== capability) continue;
      const slot = this.#slot(kind.method);
      // What is on its way may have been made before the change.
      slot.loading = undefined;
      slot.goodUntil = 0;
      slot.failed = false;
      this.#viewer.changed(kind, false);
    }
  }

  /** Sends a request of the endpoint's own. It never rejects. */
  consult(call: Call): Promise<Reply> {
    return Promise.resolve({ ...call, session: this.session })
      .then((sent) => this.member.consult(sent))
      .catch(failed);
  }

  #slot(name: string): Slot {
    const slot = this.#slots.get(name) ?? {
      known: undefined,
      loading: undefined,
      goodUntil: 0,
      failed: false,
      missed: false,
    };
    this.#slots.set(name, slot);
    return slot;
  }

  async #wait(slot: Slot): Promise<Fields | undefined> {
    const { loading } = slot;
    if (loading && loading.until > performance.now())
      await within(loading.until - performance.now(), loading.done);
    slot.missed ||= slot.loading !== undefined || slot.failed;
    return slot.known;
  }

  #wake(): void {
    const slot = this.#slot(HANDSHAKE);
    if (this.awake || slot.loading) return;
    this.#state = "waking";
    const until = performance.now() + (slot.failed ? 0 : FIRST_WAIT_MS);
    const asked = this.session?.handshake() ?? this.consult(this.#viewer.callOf("server/discover"));
    const done = asked.then(({ result }) => {
      slot.loading = undefined;
      slot.failed = !result;
      if (!result) return this.#retry();
      slot.known = this.#viewer.share(`${this.member.name} ${HANDSHAKE}`, handshakeOf(result));
      this.#state = "awake";
      const kinds = [...KINDS.values()].filter((kind) => kind.remembered || this.#slot(kind.method).missed);
      const loads = kinds.map((kind) => {
        const list = this.#slot(kind.method);
        list.missed ||= list.known !== undefined;
        return this.#load(kind, until);
      });
      this.#settled = Promise.all([this.#viewer.woke(this), Promise.all(loads).then(() => this.#remember())]);
    });
    slot.loading = { done, until };
  }

  #retry(): void {
    const { signal } = this.#viewer.callOf(HANDSHAKE);
    if (this.#retries >= RETRIES) return;
    setTimeout(() => signal.aborted || this.#wake(), retryMs(this.#retries++)).unref();
  }

  #load(kind: Kind, firstUntil = performance.now() + FIRST_WAIT_MS): Promise<void> {
    const slot = this.#slot(kind.method);
    if (slot.loading) return slot.loading.done;
    const done = this.#fetch(kind).then((list) => {
      if (slot.loading?.done !== done) return;
      slot.loading = undefined;
      slot.failed = !list;
      if (list) this.#take(kind, slot, list);
    });
    slot.loading = { done, until: slot.failed ? 0 : slot.known ? performance.now() + WAIT_MS : firstUntil };
    return done;
  }

  #take(kind: Kind, slot: Slot, list: Fields): void {
    const { known, missed } = slot;
    slot.known = this.#viewer.share(`${this.member.name} ${kind.method}`, list);
    slot.goodUntil = performance.now() + GOOD_MS;
    slot.missed = false;
    if (slot.known.json === (known ?? emptyList(kind)).json) return;
    const { invalid } = contentsOf(kind, slot.known);
    if (invalid.length > 0) {
      const fields = { server: this.member.name, [kind.items]: invalid.slice(0, 20) };
      this.#viewer.log.warn(
        fields,
        "left out of the merged list, since clients would refuse the list for them",
      );
    }
    this.#viewer.changed(kind, missed);
  }

  /** All pages as one. A list that goes on beyond `MAX_PAGES` keeps its cursor. Undefined if it fails. */
  async #fetch(kind: Kind): Promise<Fields | undefined> {
    if (!this.offers(kind.offeredBy)) return emptyList(kind);
    const pages: Json[] = [];
    const cursors = new Set<string | undefined>();
    let cursor: string | undefined;
    while (!cursors.has(cursor) && cursors.size < MAX_PAGES) {
      cursors.add(cursor);
      const reply = await this.consult(this.#viewer.callOf(kind.method, Fields.of({ cursor })));
      // Many servers have resources and no templates, and say so with an error.
      if (codeOf(reply) === Code.methodNotFound) return emptyList(kind);
      if (!reply.result) return undefined;
      pages.push(reply.result.get(kind.items) ?? jsonArray([]));
      cursor = reply.result.string("nextCursor") || undefined;
    }
    const items = pages.length === 1 ? pages[0] : jsonArray(pages.flatMap((page) => elementsOf(page) ?? []));
    const nextCursor = cursors.has(cursor) ? undefined : cursor;
    // Nearly always nothing has changed, and a new object would have to be compared byte for byte.
    const known = this.known(kind);
    if (known && known.get(kind.items) === items && known.string("nextCursor") === nextCursor) return known;
    return Fields.of({ nextCursor }).with({ [kind.items]: items });
  }

  /** Resolves to the age of what was remembered, or to 0. */
  async #recall(): Promise<number> {
    const key = await this.#key();
    this.#stored = key === undefined ? undefined : await this.#viewer.remembered.recall(key);
    for (const name of this.#stored?.results.keys() ?? []) {
      const result = this.#stored?.results.object(name);
      this.#slot(name).known = result && this.#viewer.share(`${this.member.name} ${name}`, result);
    }
    return this.#stored?.ageMs ?? 0;
  }

  async #remember(): Promise<void> {
    const names = [HANDSHAKE, ...REMEMBERED.map(({ method }) => method)];
    if (this.used || this.#slot(TOOLS.method).failed) return;
    const results = Fields.of(Object.fromEntries(names.map((name) => [name, this.#slot(name).known])));
    const stored = this.#stored;
    this.#stored = undefined;
    if (stored?.results.json === results.json && stored.ageMs < HOUR_MS) return;
    const key = await this.#key();
    if (key !== undefined) this.#viewer.remembered.remember(key, results);
  }

  /** Undefined if the login to the server cannot be read. */
  #key(): Promise<string | undefined> {
    return this.member.listsDependOn(this.#viewer.callOf(HANDSHAKE).caller).then(
      (server) => JSON.stringify([server, this.#viewer.key]),
      () => undefined,
    );
  }
}

function emptyList({ items }: Kind): Fields {
  return Fields.of({ [items]: [] });
}

/** The part of a handshake's result that the merged one is made of. */
function handshakeOf(result: Fields): Fields {
  return Fields.of({
    capabilities: result.object("capabilities"),
    instructions: result.string("instructions"),
  });
}
