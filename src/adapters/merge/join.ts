/** Makes one list of the servers' lists. */

import { BridgeError } from "../../protocol/errors.ts";
import { fromJson, type Json, jsonArray, toJson, WIRE } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { fingerprintOf } from "./copies.ts";
import { contentsOf, type Item, type Kind } from "./kinds.ts";
import { type Member, markedUri, mergedName, type Naming } from "./member.ts";
import { withText } from "./rewrite.ts";
import type { ListSource } from "./source.ts";

/** One server's share of a merged list. */
export interface ListPart {
  readonly source: ListSource;
  readonly list: Fields;
}

/** A server, and its own name for something. */
export interface Located {
  readonly source: ListSource;
  readonly key: string;
}

/** For each server whose list has not ended: its name, and its own cursor. */
export type MergedCursor = [server: string, cursor: string][];

export interface Joined {
  readonly result: Fields;
  /** The names that were left out, each with the servers that gave it. */
  readonly clashes: ReadonlyMap<string, string[]>;
}

/** By a server's list and then its prefix, which a reload may change. */
const named = new WeakMap<Fields, Map<string, Map<string, Item[]>>>();

/** A server's items by their merged names. Two names of one server, such as `a.b` and `a_b`, may become one. */
function byMergedName(kind: Kind, { source: { member }, list }: ListPart): Map<string, Item[]> {
  const known = named.get(list)?.get(member.prefix);
  if (known) return known;
  const items = new Map<string, Item[]>();
  for (const item of contentsOf(kind, list).items.values()) append(items, mergedName(member, item.key), item);
  named.set(list, (named.get(list) ?? new Map()).set(member.prefix, items));
  return items;
}

export function targetsNamed(kind: Kind, parts: readonly ListPart[], name: string): Located[] {
  return parts.flatMap((part) =>
    (byMergedName(kind, part).get(name) ?? []).map((item) => ({ source: part.source, key: item.key })),
  );
}

/** Says under which URI a server's resource is served, if no other part has that URI too. */
interface Uris<Server> {
  listed(member: Server, uri: string): string;
}

interface Part<Server> {
  readonly source: { readonly member: Server };
  readonly list: Fields;
}

/** Gives the URI that a resource has in the merged list. */
function servedUris<Server extends Naming>(kind: Kind, parts: readonly Part<Server>[], uris: Uris<Server>) {
  const claims = new Map<string, number>();
  for (const { list } of parts)
    for (const uri of contentsOf(kind, list).uris) claims.set(uri, (claims.get(uri) ?? 0) + 1);
  return (member: Server, uri: string) =>
    claims.get(uri) === 1 ? uris.listed(member, uri) : markedUri(member, uri);
}

/** All that the result of `joinLists` depends on, found without building that. */
export function joinKey(kind: Kind, parts: readonly ListPart[], uris: Uris<Member>): string {
  const served = servedUris(kind, parts, uris);
  const keys = parts.map(({ source: { member }, list }) => {
    const marked = [...contentsOf(kind, list).uris].filter((uri) => served(member, uri) !== uri);
    return [member.name, member.prefix, fingerprintOf(list), marked];
  });
  return JSON.stringify([kind.method, keys]);
}

export function joinLists<Server extends Naming>(
  kind: Kind,
  parts: readonly Part<Server>[],
  uris: Uris<Server>,
): Joined {
  const served = servedUris(kind, parts, uris);
  const entries = new Map<string, { member: Server; item: Item }[]>();
  const cursor: MergedCursor = [];
  for (const { source, list } of parts) {
    const { member } = source;
    for (const item of contentsOf(kind, list).items.values()) {
      const name = kind.key === "name" ? mergedName(member, item.key) : markedUri(member, item.key);
      append(entries, name, { member, item });
    }
    const next = list.string("nextCursor");
    if (next) cursor.push([member.name, next]);
  }

  const items: Json[] = [];
  const clashes = new Map<string, string[]>();
  for (const [name, [entry, ...rivals]] of entries) {
    if (!entry) continue;
    const { member, item } = entry;
    const fields =
      item.uris.length > 0 ? kind.withUris(item.fields, (uri) => served(member, uri)) : item.fields;
    if (rivals.length > 0)
      clashes.set(
        name,
        [entry, ...rivals].map(({ member }) => member.name),
      );
    else items.push((kind.key === "name" ? withText(fields, "name", () => name) : fields).json);
  }
  const built = Fields.EMPTY.with({ [kind.items]: jsonArray(items), nextCursor: formatCursor(cursor) });
  // Only what was read is written without being copied first, and this may be written very often.
  return { result: Fields.parse(built.json) ?? built, clashes };
}

function append<Value>(groups: Map<string, Value[]>, name: string, value: Value): void {
  const group = groups.get(name);
  if (group) group.push(value);
  else groups.set(name, [value]);
}

/** A cursor holds all that its next page needs, so any replica can serve that. */
export function formatCursor(cursor: MergedCursor): Json | undefined {
  return cursor.length > 0 ? toJson(Buffer.from(JSON.stringify(cursor)).toString("base64url")) : undefined;
}

export function parseCursor(text: string): MergedCursor {
  const cursor = fromJson(Buffer.from(text, "base64url").toString(WIRE) as Json);
  const isPair = (pair: unknown) =>
    Array.isArray(pair) && pair.length === 2 && pair.every((part) => typeof part === "string");
  if (Array.isArray(cursor) && cursor.length > 0 && cursor.every(isPair)) return cursor;
  throw new BridgeError("invalid_params", "The cursor is not one that this endpoint gave");
}
