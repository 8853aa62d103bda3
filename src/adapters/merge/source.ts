/**
 * What one server offers to one client of a merged endpoint. Asking for a list never fails and never hangs.
 *
 * 1. A source is asleep for as long as what was remembered of it will do. It wakes, which starts the server,
 *    for a call, or for a list that was not remembered, is a day old, or was made for other roots.
 * 2. An awake source is asked for each list. If it has a last good one, it gets a second to answer; if not,
 *    five seconds, which include its start.
 * 3. That time runs from the request to the server, and not for each client's list anew. After a failure
 *    nobody waits at all. A server that has kept one client waiting in vain gets only a second from the next,
 *    in this run and in later ones.
 * 4. If a list comes after a client was given an older one or none, the change is announced.
 * 5. Until its first call a source remembers each change, since many servers add tools just after they start.
 */

import type { Call, Handler } from "../../protocol/call.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { failed, type Reply } from "../../protocol/message.ts";
import { doubling } from "../../runtime/backoff.ts";
import { within } from "../../runtime/deadline.ts";
import type { Logger } from "../../telemetry/log.ts";
import { type Copies, fingerprintOf } from "./copies.ts";
import { contentsOf, KINDS, type Kind, offers, TOOLS, withLegacySchemas } from "./kinds.ts";
import { type Member, markedTaskId } from "./member.ts";
import { type Rememberer, SourceMemory } from "./memory.ts";
import { emptyList, wholeList } from "./whole-list.ts";

export const FIRST_WAIT_MS = 5000;
export const WAIT_MS = 1000;
const GOOD_MS = 30_000;
/** How often a changed list is fetched only to be remembered. A server may announce a change at every list. */
const MAX_REFETCHES = 10;
/** A server that could not be reached is tried again this often with nobody asking, over about eight minutes. */
const RETRIES = 8;
const retryMs = doubling(2000, 300_000);
/** What is remembered beside the lists, which go by their methods. */
const HANDSHAKE = "handshake";
const REMEMBERED = [
  HANDSHAKE,
  ...[...KINDS.values()].filter((kind) => kind.remembered).map(({ method }) => method),
];

/** What a source has from the client that it serves. */
export interface Viewer extends Rememberer {
  readonly log: Logger;
  readonly copies: Copies;
  /** `late` says that the client has an older list. */
  changed(kind: Kind, late: boolean): void;
  /** The source's server has started. Resolves once the client would hear of its changes. */
  woke(source: ListSource): Promise<unknown>;
  /** The source that the client has for a server now. One that it has let go of must not start that server. */
  sourceOf(member: Member): ListSource | undefined;
}

/** A legacy client's session on one server. */
export interface MemberSession extends Handler {
  /** Resolves to the server's reply to `initialize`. */
  handshake(): Promise<Reply>;
  /** Asks the client for its roots. */
  askRoots(): Promise<Reply>;
  /** The client's subscriptions by the server's own URIs, each with the URI that the client knows. */
  readonly subscribed: Map<string, string>;
}

/** One list of the server's, or its handshake. */
interface Slot {
  /** The last good result, with all its pages. */
  known: Fields | undefined;
  /** How many requests for it have been sent, and which of them `known` came from. */
  requests: number;
  knownFrom: number;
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
  readonly #memory: SourceMemory;
  #rootsChecked: Promise<void> | undefined;
  #state: "asleep" | "waking" | "awake" = "asleep";
  /** Resolves when a waking source has its lists, and its client listens to it. */
  #settled: Promise<unknown> = Promise.resolve();
  #retries = 0;
  #refetches = 0;

  /** A source that is not `lazy` wakes at once. */
  constructor(member: Member, viewer: Viewer, session: MemberSession | undefined, lazy: boolean) {
    this.member = member;
    this.session = session;
    this.#viewer = viewer;
    this.#memory = new SourceMemory(member, viewer);
    this.#recalled = this.#memory.recall().then((results) => {
      for (const name of REMEMBERED) this.#slot(name).known = results[name];
      if (!lazy || this.#memory.stale) this.#wake();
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
    if (this.#memory.hasRoots && !this.awake) await this.#checkRoots();
    const recent = this.#state === "asleep" ? !this.#memory.stale : !fresh && this.#now < slot.goodUntil;
    if (slot.known && recent) return slot.known;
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
    const { clock } = this.#viewer;
    await within(FIRST_WAIT_MS, Promise.resolve(this.#slot(HANDSHAKE).loading?.done), clock);
    await within(WAIT_MS, this.#settled, clock);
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
      if (kind.remembered && this.awake && !this.used && this.#refetches++ < MAX_REFETCHES) this.#load(kind);
    }
  }

  /** The server has asked for the client's roots, so its lists may depend on them. */
  gaveRoots(reply: Reply): void {
    this.#memory.noteRoots(reply);
    this.#rootsChecked = Promise.resolve();
    this.#remember();
  }

  /** The client has other roots now. A server that is running hears of that itself. */
  rootsChanged(): void {
    if (!this.#memory.hasRoots || this.#state !== "asleep") return;
    this.#rootsChecked = undefined;
    void this.#checkRoots();
  }

  /** Sends a request of the endpoint's own, and gives a failure as a reply. */
  consult(call: Call): Promise<Reply> {
    return Promise.resolve({ ...call, session: this.session })
      .then((sent) => this.member.consult(sent))
      .catch(failed);
  }

  get #now(): number {
    return this.#viewer.clock.now;
  }

  #slot(name: string): Slot {
    const slot = this.#slots.get(name) ?? {
      known: undefined,
      requests: 0,
      knownFrom: 0,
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
    if (loading && loading.until > this.#now) {
      await within(loading.until - this.#now, loading.done, this.#viewer.clock);
      const starting = slot === this.#slot(HANDSHAKE) || (slot === this.#slot(TOOLS.method) && !slot.known);
      if (starting && slot.loading === loading) this.#memory.noteOverdue();
    }
    slot.missed ||= slot.loading !== undefined || slot.failed;
    return slot.known;
  }

  #wake(): void {
    const slot = this.#slot(HANDSHAKE);
    if (this.awake || slot.loading) return;
    this.#state = "waking";
    const patienceMs = this.#viewer.overdue.has(this.member) ? WAIT_MS : FIRST_WAIT_MS;
    const until = this.#now + (slot.failed ? 0 : patienceMs);
    const asked = this.session?.handshake() ?? this.consult(this.#viewer.callOf("server/discover"));
    const done = asked.then(({ result }) => {
      slot.loading = undefined;
      slot.failed = !result;
      if (!result) return this.#retry();
      slot.known = this.#viewer.copies.of(handshakeOf(result));
      this.#state = "awake";
      const kinds = [...KINDS.values()].filter((kind) => kind.remembered || this.#slot(kind.method).missed);
      const loads = kinds.map((kind) => {
        const list = this.#slot(kind.method);
        list.missed ||= list.known !== undefined;
        return this.#load(kind, until);
      });
      this.#settled = Promise.all([this.#viewer.woke(this), ...loads]);
    });
    slot.loading = { done, until };
  }

  #retry(): void {
    const { signal } = this.#viewer.callOf(HANDSHAKE);
    if (signal.aborted || this.#retries >= RETRIES) return;
    const callOff = this.#viewer.clock.schedule(retryMs(this.#retries++), () => {
      signal.removeEventListener("abort", callOff);
      if (!this.member.closing && this.#viewer.sourceOf(this.member) === this) this.#wake();
    });
    signal.addEventListener("abort", callOff);
  }

  #load(kind: Kind, firstUntil = this.#now + FIRST_WAIT_MS): Promise<void> {
    const slot = this.#slot(kind.method);
    if (slot.loading) return slot.loading.done;
    const request = ++slot.requests;
    const done = this.#fetch(kind).then((list) => {
      // One that a change has overtaken is still better than an older one, and a noisy server gives no other.
      if (list && request > slot.knownFrom) {
        slot.knownFrom = request;
        this.#take(kind, slot, list);
      }
      if (slot.loading?.done !== done) return;
      slot.loading = undefined;
      slot.failed = !list;
      if (list) slot.goodUntil = this.#now + GOOD_MS;
      this.#remember();
    });
    slot.loading = { done, until: slot.failed ? 0 : slot.known ? this.#now + WAIT_MS : firstUntil };
    return done;
  }

  async #fetch(kind: Kind): Promise<Fields | undefined> {
    if (!this.offers(kind.offeredBy)) return emptyList(kind);
    const known = this.known(kind);
    const list = await wholeList(
      kind,
      (params) => this.consult(this.#viewer.callOf(kind.method, params)),
      known,
    );
    if (!list || list === known || kind !== TOOLS || !this.session) return list;
    const { copies } = this.#viewer;
    return copies.made(`legacy ${fingerprintOf(list)}`, () => copies.of(withLegacySchemas(list)));
  }

  #take(kind: Kind, slot: Slot, list: Fields): void {
    const { known, missed } = slot;
    slot.known = this.#viewer.copies.of(list);
    slot.missed = false;
    if (kind === TOOLS) this.#viewer.overdue.delete(this.member);
    if (slot.known === (known ?? this.#viewer.copies.of(emptyList(kind)))) return;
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

  /** Drops the remembered lists and wakes, unless the client has the roots that they were made for. */
  #checkRoots(): Promise<void> {
    const check = async () => {
      const reply = this.session && (await within(WAIT_MS, this.session.askRoots(), this.#viewer.clock));
      if (this.awake || (reply && this.#memory.fitsRoots(reply))) return;
      for (const { method } of KINDS.values()) {
        const slot = this.#slot(method);
        slot.missed ||= slot.known !== undefined;
        slot.known = undefined;
      }
      this.#wake();
    };
    this.#rootsChecked ??= check();
    return this.#rootsChecked;
  }

  #remember(): void {
    if (this.used || !this.awake || this.#slot(TOOLS.method).failed) return;
    if (REMEMBERED.some((name) => this.#slot(name).loading)) return;
    this.#memory.remember(Object.fromEntries(REMEMBERED.map((name) => [name, this.#slot(name).known])));
  }
}

/** The part of a handshake's result that the merged one is made of. */
function handshakeOf(result: Fields): Fields {
  return Fields.of({
    capabilities: result.object("capabilities"),
    instructions: result.string("instructions"),
  });
}
