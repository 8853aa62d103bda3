/** A server as a part of a merged endpoint, and the names under which its things appear there. */

import { hash } from "node:crypto";
import type { Call, Caller, LegacyClient, LegacyService } from "../../protocol/call.ts";
import type { Reply } from "../../protocol/message.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";

/** Models' APIs take 64 characters, and clients add a few of their own. */
const MAX_NAME = 60;
const DIGEST_LENGTH = 8;
const KEPT_LENGTH = MAX_NAME - DIGEST_LENGTH - 1;
/** A URI's scheme, and then the mark of a server if it has one. */
const SCHEME = /^(?:[a-z][\w+.-]*:(?:\/\/)?)?/i;
const MARKED = /^((?:[a-z][\w+.-]*:(?:\/\/)?)?)([a-z0-9-]+)\.mcp-bridge\/(.*)$/is;

/** What a merged endpoint needs of a server. */
export interface Member {
  readonly name: string;
  /** What the names of its tools, prompts and events begin with. */
  readonly prefix: string;
  /** It is being replaced or stopped. */
  readonly closing: boolean;
  /** Takes a client's request through the server's own policy and limits. */
  serve(call: Call): Promise<Reply>;
  /** Takes a request that the merged endpoint makes by itself. It never opens a browser. */
  consult(call: Call): Promise<Reply>;
  /** Applies the server's policy to a request that `answer` answers. */
  screen(call: Call, answer: (call: Call) => Promise<Reply>): Promise<Reply>;
  /** Whether the policy is sure to refuse a call of a tool, so that the server need not start for it. */
  hidesTool(call: Call): boolean;
  /** Whether the server exists for this caller. */
  admits(caller: Caller): boolean;
  /** What serves a legacy client with this record, from its `initialize` on. */
  openSession(client: LegacyClient, record: SessionRecord): Promise<LegacyService>;
  /**
   * All that decides what the server lists for this caller: its settings, its directory, and the login to it.
   * Undefined if that cannot be said, and its lists must not be remembered.
   */
  listsDependOn(caller: Caller): Promise<string | undefined>;
}

/** The part of a server that decides what its things are called. */
export type Naming = Pick<Member, "name" | "prefix">;

/** The name of a server's tool, prompt or event on a merged endpoint. No other server has a say in it. */
export function mergedName({ prefix }: Pick<Member, "prefix">, name: string): string {
  const plain = plainName(prefix + name);
  return isShortened({ prefix }, name) ? `${plain.slice(0, KEPT_LENGTH)}_${digestOf(prefix + name)}` : plain;
}

/** Whether `mergedName` can give this name for one of the server's. */
export function mayName({ prefix }: Pick<Member, "prefix">, merged: string): boolean {
  return merged.startsWith(plainName(prefix).slice(0, KEPT_LENGTH));
}

/** The server's own name for a merged name that is in no list. */
export function withoutPrefix({ prefix }: Member, merged: string): string {
  return merged.slice(plainName(prefix).length);
}

/** Whether a merged name ends in a digest. Names in another script would otherwise all become the same underscores. */
export function isShortened({ prefix }: Pick<Member, "prefix">, name: string): boolean {
  return plainName(prefix + name).length > MAX_NAME || /\P{ASCII}/u.test(name);
}

/** A server's name in a form that a URI's host can hold. */
export function tagOf({ name }: Naming): string {
  if (/^[a-z0-9-]{1,40}$/.test(name)) return name;
  return `${name
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .slice(0, 40)}-${digestOf(name)}`;
}

/**
 * A URI or template that says whose it is, such as `ui://maps.mcp-bridge/view.html`. The scheme and the end stay,
 * since apps and skills are known by them.
 */
export function markedUri(member: Naming, uri: string): string {
  return uri.replace(SCHEME, (scheme) => `${scheme}${tagOf(member)}.mcp-bridge/`);
}

export function unmarkUri(marked: string): [tag: string, uri: string] | undefined {
  const [, scheme, tag, rest] = MARKED.exec(marked) ?? [];
  return tag === undefined ? undefined : [tag, `${scheme}${rest}`];
}

/** The URI under which a client hears of an update, which may name a part of what it `subscribed` to. */
export function servedUri(
  member: Member,
  subscribed: ReadonlyMap<string, string> | undefined,
  uri: string,
): string {
  const exact = subscribed?.get(uri);
  if (exact !== undefined) return exact;
  for (const [own, served] of subscribed ?? [])
    if (own !== served && uri.startsWith(own)) return markedUri(member, uri);
  return uri;
}

/** A task's id says whose it is, so that any replica can find its server. */
export function markedTaskId(member: Member, id: string): string {
  return `${tagOf(member)}.${id}`;
}

export function unmarkTaskId(marked: string): [tag: string, id: string] {
  const cut = marked.indexOf(".");
  return [marked.slice(0, Math.max(cut, 0)), marked.slice(cut + 1)];
}

function plainName(name: string): string {
  return name.replace(/[^\w-]/gu, "_");
}

function digestOf(text: string): string {
  return hash("sha256", text).slice(0, DIGEST_LENGTH);
}
