import type { Cluster } from "../../cluster/cluster.ts";
import type { Call } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { detached, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { failed } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { CHANGING_LISTS, type ChangingList } from "../../protocol/subscriptions.ts";
import type { Clock } from "../../runtime/clock.ts";
import { BoundedMap } from "../../runtime/collections.ts";
import { within } from "../../runtime/deadline.ts";
import type { Logger } from "../../telemetry/log.ts";
import type { Copies } from "./copies.ts";
import { type Joined, joinKey, joinLists, type ListPart, type Located, targetsNamed } from "./join.ts";
import { contentsOf, type Kind, TOOLS } from "./kinds.ts";
import { type Member, mayName, tagOf, unmarkTaskId, withoutPrefix } from "./member.ts";
import { ListSource, type MemberSession, type Viewer } from "./source.ts";
import { UriOwners } from "./uris.ts";

const MAX_RESOLVED = 20_000;

/** What all the views of one merged endpoint share. */
export interface MergeState extends Pick<Viewer, "clock" | "copies" | "log" | "overdue" | "remembered"> {
  readonly identity: string;
  readonly cluster: Cluster;
  /** A reload replaces the array. */
  readonly members: readonly Member[];
  readonly search: boolean;
}

/** What differs between a view of modern requests and that of a legacy session. */
export interface ViewOwner extends Pick<Viewer, "callOf" | "key"> {
  sessionOn(member: Member): MemberSession | undefined;
}

/** Somebody who wants to hear of changes: a listen, or a legacy session. */
export interface Watcher {
  announce(list: ChangingList): void;
  woke?(source: ListSource): Promise<unknown>;
  /** A reload has removed, replaced or hidden the source's server. */
  dropped?(source: ListSource): void;
}

/** A merged list. It stands for as long as its parts are the same objects. */
export interface Listing {
  readonly parts: readonly ListPart[];
  readonly result: Fields;
}

/** A merged endpoint as one client sees it. Clients differ in their era, capabilities, sessions and rights. */
export class MergedView implements Viewer {
  readonly key: string;
  readonly log: Logger;
  readonly clock: Clock;
  readonly overdue: Viewer["overdue"];
  readonly remembered: Viewer["remembered"];
  readonly copies: Copies;
  readonly callOf: Viewer["callOf"];
  readonly watchers = new Set<Watcher>();
  readonly uris: UriOwners;
  readonly #shared: MergeState;
  readonly #owner: ViewOwner;
  readonly #sources = new Map<Member, ListSource>();
  readonly #listings = new Map<Kind, Listing>();
  /** The names that have been called, so that a call need not look at any list. */
  readonly #resolved = new Map<Kind, BoundedMap<string, Located>>();

  constructor(shared: MergeState, owner: ViewOwner) {
    ({ clock: this.clock, copies: this.copies, log: this.log } = shared);
    ({ overdue: this.overdue, remembered: this.remembered } = shared);
    ({ key: this.key, callOf: this.callOf } = owner);
    this.uris = new UriOwners(shared, this);
    this.#shared = shared;
    this.#owner = owner;
  }

  /** The sources that have been looked at. */
  get opened(): ListSource[] {
    return [...this.#sources.values()];
  }

  /** The sources that exist for the caller, in the order of the settings. */
  sources({ caller }: Call, wanted: (member: Member) => boolean = () => true): ListSource[] {
    const { members, cluster } = this.#shared;
    // Among replicas a call may land elsewhere than the listen that must hear of its effects.
    const lazy = members.length > 1 && !cluster.shared;
    return members
      .filter((member) => wanted(member) && member.admits(caller))
      .map((member) => {
        const source =
          this.#sources.get(member) ?? new ListSource(member, this, this.#owner.sessionOn(member), lazy);
        this.#sources.set(member, source);
        return source;
      });
  }

  /** What each of these servers lists, as far as the caller may see it. */
  async parts(call: Call, kind: Kind, fresh: boolean, sources = this.sources(call)): Promise<ListPart[]> {
    const parts = sources.map(async (source) => {
      const list = await this.screened(call, kind, source, () => source.list(kind, fresh));
      return list?.size ? [{ source, list: this.copies.of(list) }] : [];
    });
    return (await Promise.all(parts)).flat();
  }

  /** The part of one server's list that the caller may see. If it may see none, the list is not asked for. */
  async screened(
    { caller }: Call,
    kind: Kind,
    { member }: ListSource,
    list: () => Promise<Fields | undefined>,
  ): Promise<Fields | undefined> {
    let given = false;
    const answer = async () => {
      given = true;
      return { result: (await list()) ?? Fields.EMPTY };
    };
    const { result } = await member.screen({ ...this.callOf(kind.method), caller }, answer).catch(failed);
    return given ? result : undefined;
  }

  async listing(call: Call, kind: Kind, fresh: boolean): Promise<Listing> {
    return this.#join(kind, await this.parts(call, kind, fresh));
  }

  /** A list with nothing in it that is only remembered. It names the servers that gave none within `waitMs`. */
  async currentList(call: Call, kind: Kind, waitMs: number): Promise<Fields> {
    const sources = this.sources(call);
    const lists = await Promise.all(sources.map((source) => within(waitMs, source.current(kind))));
    const answered = sources.filter((_, at) => lists[at]);
    const missing = sources.filter((_, at) => !lists[at]).map(({ member }) => member.name);
    const { result } = this.#join(kind, await this.parts(call, kind, false, answered));
    return result.withMeta({ [Meta.missing]: toJson(missing) });
  }

  #join(kind: Kind, parts: readonly ListPart[]): Listing {
    const last = this.#listings.get(kind);
    const same = ({ source, list }: ListPart, at: number) =>
      last?.parts[at]?.list === list && last.parts[at]?.source === source;
    if (last?.parts.length === parts.length && parts.every(same)) return last;
    const result = this.uris.inList(kind, (uris) =>
      this.copies.made(joinKey(kind, parts, uris), () => this.#reported(kind, joinLists(kind, parts, uris))),
    );
    const listing = { parts, result };
    this.#listings.set(kind, listing);
    return listing;
  }

  #reported({ items }: Kind, { result, clashes }: Joined): Fields {
    if (clashes.size > 0) {
      this.log.warn(
        { [items]: Object.fromEntries([...clashes].slice(0, 20)) },
        "left out names that stand twice in the merged list; give a server another prefix",
      );
    }
    return result;
  }

  /** Where a name was found before, unless the caller has lost that server with a new JWT. */
  resolved({ caller }: Call, kind: Kind, name: string): Located | undefined {
    const found = this.#resolved.get(kind)?.get(name);
    return found?.source.member.admits(caller) ? found : undefined;
  }

  /** Finds the server of a tool, prompt or event. Only the servers whose prefix fits the name are looked at. */
  async resolve(call: Call, kind: Kind, name: string): Promise<Located> {
    const candidates = this.sources(call, (member) => mayName(member, name));
    const resolved = this.#resolved.get(kind) ?? new BoundedMap<string, Located>(MAX_RESOLVED);
    this.#resolved.set(kind, resolved);
    for (const fresh of [false, true]) {
      const found = targetsNamed(kind, await this.parts(call, kind, fresh, candidates), name);
      if (found.length > 1)
        throw unknownItem(kind, `${name}, which stands for several; give a server another prefix`);
      if (found[0]) {
        resolved.set(detached(name), found[0]);
        return found[0];
      }
    }
    const app = kind === TOOLS ? await this.#toolOfApp(call, name) : undefined;
    if (app) return app;
    // The server says for itself that it has no such thing, or that it is down. Of several with one prefix, the
    // name can only be that of one which has given no list.
    const listed = (source: ListSource) => Number(source.known(kind) !== undefined);
    const [source] = candidates.sort(
      (a, b) => b.member.prefix.length - a.member.prefix.length || listed(a) - listed(b),
    );
    if (!source) throw unknownItem(kind, name);
    return { source, key: withoutPrefix(source.member, name) };
  }

  /** The source that has this one's place now, which after a reload is another. It throws if there is none. */
  successorOf(call: Call, { member: { name } }: ListSource): ListSource {
    const [source] = this.sources(call, (member) => member.name === name);
    if (!source)
      throw new BridgeError(
        "not_found",
        `The server "${name}" has been removed, and has not run this request`,
      );
    return source;
  }

  ownerOfTask(call: Call, id: string): Located | undefined {
    const [tag, key] = unmarkTaskId(id);
    const [source] = this.sources(call, (member) => tagOf(member) === tag);
    return source && { source, key };
  }

  changed(kind: Kind, late: boolean): void {
    this.#resolved.delete(kind);
    if (late && kind.announcedBy) this.announce(kind.announcedBy);
  }

  woke(source: ListSource): Promise<unknown> {
    return Promise.all([...this.watchers].map((watcher) => watcher.woke?.(source)));
  }

  announce(list: ChangingList): void {
    for (const watcher of this.watchers) watcher.announce(list);
  }

  /** The source of this server, if it has been looked at. */
  sourceOf(member: Member): ListSource | undefined {
    return this.#sources.get(member);
  }

  forget(member: Member): void {
    this.#sources.delete(member);
    this.#resolved.clear();
  }

  /** Goes on as a new client would, except that the URIs which this one was given still lead to their servers. */
  forgetAll(): void {
    this.#sources.clear();
    this.#resolved.clear();
    this.#listings.clear();
  }

  /** Lets go of the servers that a reload has removed, replaced or hidden, and announces every list. */
  reloaded(): void {
    const { caller } = this.callOf(TOOLS.method);
    const members = new Set(this.#shared.members.filter((member) => member.admits(caller)));
    const gone = this.opened.filter(({ member }) => !members.has(member));
    for (const { member } of gone) this.#sources.delete(member);
    this.#resolved.clear();
    this.#listings.clear();
    for (const list of CHANGING_LISTS) this.announce(list);
    for (const source of gone) for (const watcher of this.watchers) watcher.dropped?.(source);
  }

  /** An MCP App knows its tools by their own names. Of several apps, the one that was opened last is meant. */
  async #toolOfApp(call: Call, name: string): Promise<Located | undefined> {
    const found = (await this.parts(call, TOOLS, false)).flatMap(({ source, list }) => {
      const { items, uris } = contentsOf(TOOLS, list);
      return uris.size > 0 && items.has(name) ? { source, key: name } : [];
    });
    return found.length === 1
      ? found[0]
      : found.find(({ source }) => source.member.name === this.uris.lastApp);
  }
}

export function unknownItem({ items }: Kind, name: string): BridgeError {
  return new BridgeError("invalid_params", `Unknown ${items.slice(0, -1)}: ${name.slice(0, 200)}`);
}
