/** Which servers each merged endpoint has, and which endpoint is served with no name. */

import { matchesGlob } from "../runtime/glob.ts";
import type { Blame } from "./error.ts";
import type { ServerSettings, Settings } from "./settings.ts";

/** The name of the endpoint that merges all servers, in logs and metrics. It has no path of its own. */
export const ALL = "*";

/** What the names of a server's tools, prompts and events begin with on a merged endpoint. */
export function prefixOf(name: string, { prefix }: ServerSettings): string {
  return prefix ?? `${name}__`;
}

type Keys = Pick<Settings, "listen" | "merged" | "merge" | "search">;

/** The names that a merged endpoint's globs pick. */
export function membersOf(
  name: string,
  { merged }: Pick<Keys, "merged">,
  names: readonly string[],
): string[] {
  const globs = Object.hasOwn(merged, name) ? merged[name]?.servers : undefined;
  return names.filter((server) => globs?.some((glob) => matchesGlob(glob, server)));
}

/** Throws for a name that is taken, and warns of a glob that picks nothing, as it does when its server is disabled. */
export function checkMerged(
  { merged }: Keys,
  names: readonly string[],
  blame: Blame,
  warn: (sentence: string) => void,
): void {
  for (const [name, { servers }] of Object.entries(merged)) {
    if (name === ALL) throw blame(["merged", name], "has the name of the endpoint of all servers; rename it");
    if (names.includes(name)) throw blame(["merged", name], "has the name of a server; rename one of them");
    if (membersOf(name, { merged }, names).length === 0)
      throw blame(["merged", name, "servers"], "names no enabled server");
    servers.forEach((glob, at) => {
      if (!names.some((server) => matchesGlob(glob, server)))
        warn(blame(["merged", name, "servers", at], "names no enabled server").message);
    });
  }
}

/** `chosen` is what `--server` names. */
export function endpointsOf(
  keys: Keys,
  names: readonly string[],
  chosen: string | undefined,
  blame: Blame,
): Pick<Settings, "merges" | "main"> {
  const { listen, merged, merge, search } = keys;
  const named = Object.entries(merged).filter(([name]) =>
    chosen === undefined ? listen !== "stdio" : name === chosen,
  );
  const merges = new Map(
    named.map(([name, own]) => [
      name,
      { servers: membersOf(name, keys, names), search: own.search || (search && name === chosen) },
    ]),
  );
  if (chosen !== undefined && merges.has(chosen)) return { merges, main: chosen };
  if (names.length === 1 && !search) return { merges, main: names[0] };
  if (names.length === 1 || merge || listen === "stdio")
    return { merges: merges.set(ALL, { servers: [...names], search }), main: ALL };
  if (search) throw blame(["search"], 'is for the endpoint of all servers; add --merge, or "merge": true');
  return { merges, main: undefined };
}

/** A server with `forwardHeaders` is never merged: its 401 would stand for the whole endpoint. */
export function withoutForwarding(
  merges: Settings["merges"],
  all: Settings["servers"],
  warn: (sentence: string) => void,
): Settings["merges"] {
  const forwards = (name: string) => all.get(name)?.forwardHeaders !== undefined;
  for (const name of new Set([...merges.values()].flatMap(({ servers }) => servers.filter(forwards))))
    warn(`The server ${JSON.stringify(name)} has forwardHeaders, so it is left out of merged endpoints`);
  return new Map(
    Array.from(merges, ([name, { servers, search }]) => [
      name,
      { servers: servers.filter((server) => !forwards(server)), search },
    ]),
  );
}
