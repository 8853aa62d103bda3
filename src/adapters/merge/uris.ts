/**
 * Whose each resource is. A URI stays as its server wrote it, unless another server has it too: then it is
 * marked with its server. So whatever a client was given leads to one server, and no other sees it.
 */

import type { Cluster } from "../../cluster/cluster.ts";
import type { Call, Caller } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { detached } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { failed } from "../../protocol/message.ts";
import { BoundedMap, shortKey } from "../../runtime/collections.ts";
import { within } from "../../runtime/deadline.ts";
import { matchesGlob } from "../../runtime/glob.ts";
import type { ListPart, Located } from "./join.ts";
import { contentsOf, type Kind, RESOURCES, SKILLS, TEMPLATES, TOOLS } from "./kinds.ts";
import { type Member, markedUri, tagOf, unmarkUri } from "./member.ts";
import { withLinks } from "./rewrite.ts";
import { FIRST_WAIT_MS, type ListSource } from "./source.ts";

const MAX_URIS = 50_000;
/** A link leads to its server for this long at least. */
export const LINK_MS = 24 * 3_600_000;
/** The lists that name resources one by one. */
const NAMING = [TOOLS, RESOURCES, SKILLS];

/** For each URI, the name of its server. */
type Owners = ReadonlyMap<string, string>;

/** Clients that share a merged list share these too. */
const ownersIn = new WeakMap<Fields, Owners>();

/** The part of a view that this needs. */
interface Lists {
  readonly opened: readonly ListSource[];
  sources(call: Call, wanted?: (member: Member) => boolean): ListSource[];
  parts(call: Call, kind: Kind, fresh: boolean): Promise<ListPart[]>;
}

export class UriOwners {
  /** The server whose app the client has read last. */
  lastApp: string | undefined;
  readonly #identity: string;
  readonly #cluster: Cluster;
  readonly #view: Lists;
  /** The unmarked URIs of the last list of each kind. */
  readonly #inLists = new Map<Kind, Owners>();
  /** The other URIs that the client was given unmarked: in links, later pages and earlier lists. */
  readonly #given = new BoundedMap<string, string>(MAX_URIS);

  constructor({ identity, cluster }: { identity: string; cluster: Cluster }, view: Lists) {
    this.#identity = identity;
    this.#cluster = cluster;
    this.#view = view;
  }

  /** The URI under which the client is given a server's resource. */
  listed(member: Member, uri: string): string {
    const served = this.#served(member, uri);
    if (served === uri) this.#given.set(detached(shortKey(uri)), member.name);
    return served;
  }

  /** The merged list that `join` makes. It does what `listed` would for each URI, without keeping a copy of them all. */
  inList(kind: Kind, join: (uris: Pick<UriOwners, "listed">) => Fields): Fields {
    const owners = new Map<string, string>();
    const list = join({
      listed: (member, uri) => {
        const served = this.#served(member, uri);
        if (served === uri) owners.set(uri, member.name);
        return served;
      },
    });
    for (const [uri, name] of this.#inLists.get(kind) ?? [])
      if (!owners.has(uri)) this.#given.set(shortKey(uri), name);
    if (!ownersIn.has(list)) ownersIn.set(list, owners);
    this.#inLists.set(kind, ownersIn.get(list) ?? owners);
    return list;
  }

  /** A result with its links as they are served. Other replicas can follow them once it has resolved. */
  async withLinks({ caller }: Call, source: ListSource, result: Fields): Promise<Fields> {
    const { member } = source;
    const stored: Promise<void>[] = [];
    const linked = withLinks(result, (uri) => {
      if (this.#ownerOf(uri) === member.name) return uri;
      const rival = this.#view.opened.some((other) => other !== source && claimOf(other, uri) > 0);
      const served = rival ? markedUri(member, uri) : this.listed(member, uri);
      if (served === uri && this.#cluster.shared) {
        stored.push(this.#cluster.records.put(this.#recordOf(caller, uri), member.name, LINK_MS));
      }
      return served;
    });
    await Promise.allSettled(stored);
    return linked;
  }

  /** The server of a URI or a template. It throws if there is none. */
  async resolve(call: Call, uri: string): Promise<Located> {
    const [tag, key = uri] = unmarkUri(uri) ?? [];
    const [source, rival] =
      tag === undefined
        ? await this.#sourcesOf(call, uri)
        : this.#view.sources(call, (member) => tagOf(member) === tag);
    if (!source) throw new BridgeError("invalid_params", "Resource not found", { data: { uri } });
    if (rival) {
      const choices = [source, rival].map(({ member }) => markedUri(member, uri).slice(0, 200)).join(" or ");
      throw new BridgeError("invalid_params", `Several servers have this resource. Ask for ${choices}`);
    }
    if (key.startsWith("ui:")) this.lastApp = source.member.name;
    return { source, key };
  }

  #ownerOf(uri: string): string | undefined {
    for (const owners of this.#inLists.values()) if (owners.has(uri)) return owners.get(uri);
    return this.#given.get(shortKey(uri));
  }

  #served(member: Member, uri: string): string {
    // One that looks marked, as another bridge's may, would be read from the wrong server.
    const isFree = (this.#ownerOf(uri) ?? member.name) === member.name && !unmarkUri(uri);
    return isFree ? uri : markedUri(member, uri);
  }

  async #sourcesOf(call: Call, uri: string): Promise<ListSource[]> {
    const { records, shared } = this.#cluster;
    const stored = () => records.get(this.#recordOf(call.caller, uri)).catch(() => undefined);
    const name = this.#ownerOf(uri) ?? (shared ? await stored() : undefined);
    if (name !== undefined) return this.#view.sources(call, (member) => member.name === name);

    // Tools and templates are remembered, so looking at them first may spare starting the servers.
    for (const kinds of [
      [TOOLS, TEMPLATES],
      [...NAMING, TEMPLATES],
    ]) {
      await Promise.all(kinds.map((kind) => this.#view.parts(call, kind, kinds.length > 2)));
      const owners = likeliest(this.#view.sources(call), uri);
      if (owners.length > 0) return owners;
    }
    return this.#tryEach(call, uri);
  }

  /** A URI that no list or link has, such as one from a tool's text, is the first server's that can read it. */
  async #tryEach(call: Call, uri: string): Promise<ListSource[]> {
    const sources = this.#view.sources(call).filter((source) => source.awake && source.offers("resources"));
    if (sources.length <= 1) return sources;
    const read = {
      ...call,
      method: "resources/read",
      params: Fields.of({ uri, _meta: call.params.object("_meta") }),
      notify() {},
    };
    for (const source of sources) {
      const reply = await within(
        FIRST_WAIT_MS,
        source.member.screen(read, (sent) => source.consult(sent)).catch(failed),
      );
      if (reply?.result && this.listed(source.member, uri) === uri) return [source];
    }
    return [];
  }

  #recordOf({ name }: Caller, uri: string): string {
    return `${this.#identity}:link:${JSON.stringify([name, uri])}`;
  }
}

/** The servers that have the best claim to a URI. */
function likeliest(sources: readonly ListSource[], uri: string): ListSource[] {
  const claims = sources.map((source) => claimOf(source, uri));
  const best = Math.max(...claims);
  return best > 0 ? sources.filter((_source, at) => claims[at] === best) : [];
}

/** Infinite if a server's lists name the URI. Otherwise the most fixed text of a template that it fits, or 0. */
function claimOf(source: ListSource, uri: string): number {
  const listOf = (kind: Kind) => source.known(kind) ?? Fields.EMPTY;
  if ([...NAMING, TEMPLATES].some((kind) => contentsOf(kind, listOf(kind)).uris.has(uri)))
    return Number.POSITIVE_INFINITY;
  const globs = [TEMPLATES, SKILLS].flatMap((kind) => globsIn(kind, listOf(kind)));
  return globs.reduce((best, glob) => (matchesGlob(glob, uri) ? Math.max(best, glob.length) : best), 0);
}

const globsByList = new WeakMap<Fields, string[]>();

/** The URIs that a list of templates or skills stands for. A skill's files lie beside its SKILL.md, listed or not. */
function globsIn(kind: Kind, list: Fields): string[] {
  const globOf = (uri: string) => {
    if (kind === TEMPLATES) return uri.replace(/\{[^{}]*\}/g, "*");
    return uri.endsWith("/SKILL.md") ? uri.replace(/\/SKILL\.md$/, "*") : [];
  };
  const found = globsByList.get(list) ?? [...contentsOf(kind, list).uris].flatMap(globOf);
  globsByList.set(list, found);
  return found;
}
