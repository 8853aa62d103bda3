import type { Call, Caller } from "../../protocol/call.ts";
import { detached, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { NULL_ID } from "../../protocol/message.ts";
import { Meta, modernMeta } from "../../protocol/meta.ts";
import type { Profile } from "../../protocol/profile.ts";
import { Stop } from "../../runtime/stop.ts";
import { LINK_MS } from "./uris.ts";
import { MergedView, type MergeState } from "./view.ts";

/** Beyond this many, views are dropped before their time. Each can be made again. */
export const MAX_VIEWS = 5000;
const LONGEST_SWEEP_MS = 30_000;

interface Entry {
  readonly view: MergedView;
  readonly closing: Stop;
  readonly revision: string;
  /** The endpoint's own requests go out in the name of the latest. */
  caller: Caller;
  usedAt: number;
}

/**
 * A view for each caller, revision and profile of modern clients. Such a client never says that it has left. So after
 * `idleMs`, when its sessions on the servers have ended, its view goes back to the remembered lists. After a day,
 * for which its links are good, the view is dropped.
 */
export class ModernViews {
  readonly #shared: MergeState;
  readonly #idleMs: number;
  readonly #entries = new Map<string, Entry>();
  /** Requests come in runs from one client, and a view's key is long. */
  #last: { readonly entry: Entry; readonly profile: Profile } | undefined;
  #callOffSweep: (() => void) | undefined;

  constructor(shared: MergeState, idleMs: number) {
    this.#shared = shared;
    this.#idleMs = idleMs;
  }

  viewOf(call: Call): MergedView {
    const { caller, revision, profile } = call;
    let last = this.#last;
    if (last?.entry.caller !== caller || last.profile !== profile || last.entry.revision !== revision) {
      const key = `${revision} ${caller.name.length} ${caller.name} ${profile.json}`;
      last = { entry: this.#entries.get(key) ?? this.#add(detached(key), call), profile };
      last.entry.caller = caller;
      this.#last = last;
    }
    last.entry.usedAt = this.#shared.clock.now;
    return last.entry.view;
  }

  reloaded(): void {
    for (const { view } of this.#entries.values()) view.reloaded();
  }

  close(): void {
    this.#callOffSweep?.();
    for (const entry of this.#entries.values()) this.#drop(entry);
  }

  #add(key: string, { caller, revision, profile, params }: Call): Entry {
    if (this.#entries.size >= MAX_VIEWS) this.#makeRoom();
    // The view outlives this request, and must not keep its bytes.
    const meta = {
      ...modernMeta(profile.json, detached(params.meta.get(Meta.clientInfo))),
      [Meta.protocolVersion]: toJson(revision),
    };
    const callOf = (method: string, own = Fields.EMPTY): Call => ({
      id: NULL_ID,
      method,
      params: own.withMeta(meta),
      caller: entry.caller,
      revision: entry.revision,
      era: "modern",
      profile,
      signal: entry.closing,
      notify() {},
    });
    const view = new MergedView(this.#shared, { key, callOf, sessionOn: () => undefined });
    const entry: Entry = { view, closing: new Stop(), revision: detached(revision), caller, usedAt: 0 };
    this.#entries.set(key, entry);
    this.#sweepLater();
    return entry;
  }

  /** Drops a tenth: first from the caller who has most, so that nobody can push out the views of others. */
  #makeRoom(): void {
    const unwatched = [...this.#entries.values()].filter(({ view }) => view.watchers.size === 0);
    const counts = new Map<string, number>();
    for (const { caller } of unwatched) counts.set(caller.name, (counts.get(caller.name) ?? 0) + 1);
    const countOf = ({ caller }: Entry) => counts.get(caller.name) ?? 0;
    unwatched.sort((a, b) => countOf(b) - countOf(a) || a.usedAt - b.usedAt);
    for (const entry of unwatched.slice(0, MAX_VIEWS / 10)) this.#drop(entry);
  }

  #sweepLater(): void {
    const delayMs = Math.min(this.#idleMs / 2, LONGEST_SWEEP_MS);
    this.#callOffSweep ??= this.#shared.clock.schedule(delayMs, () => this.#sweep());
  }

  #sweep(): void {
    const { now } = this.#shared.clock;
    for (const entry of this.#entries.values()) {
      if (entry.view.watchers.size > 0) entry.usedAt = now;
      else if (now - entry.usedAt > Math.max(this.#idleMs, LINK_MS)) this.#drop(entry);
      else if (now - entry.usedAt > this.#idleMs) entry.view.forgetAll();
    }
    this.#callOffSweep = undefined;
    if (this.#entries.size > 0) this.#sweepLater();
  }

  #drop({ view, closing }: Entry): void {
    this.#entries.delete(view.key);
    this.#last = undefined;
    closing.abort();
  }
}
