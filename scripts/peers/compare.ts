// Does the same thing directly and through the bridge, and finds where the outcomes differ.

import assert from "node:assert/strict";
import { startBridge } from "../../test/support/bridge.ts";
import type { Command, Entry } from "./peer.ts";
import { leftBehind, processIds } from "./sandbox.ts";

/** The bridge waits ten seconds for a client that has left without a word. The rest is for a busy machine. */
const EXIT_MS = 20_000;
/** What the modern revision adds to a result, and the one member of a tool that it has dropped. */
const ERA_MEMBERS = ["ttlMs", "cacheScope", "io.modelcontextprotocol/serverInfo", "execution"];

/** What was seen, by the column of the table that it belongs in. */
export type Observation = Record<string, unknown>;
type Visit = (entry: Entry) => Promise<Observation>;

export interface Difference {
  column: string;
  /** Which run differed, such as `modern client`. */
  run: string;
  path: string;
  direct: unknown;
  bridged: unknown;
}

/** One row of the table. */
export interface Findings {
  /** The cells that are plain text, by column. */
  facts: Record<string, string>;
  /** The columns that were compared. */
  compared: string[];
  differences: Difference[];
}

/** A server's settings as a cell of the table. */
export const asSetting = (settings = {}) =>
  Object.entries(settings)
    .map(([key, value]) => `\`"${key}": ${JSON.stringify(value)}\``)
    .join(", ");

export async function directly(server: Command, visit: Visit): Promise<Observation> {
  const earlier = processIds();
  return { ...(await visit(server)), processes: await leftBehind(earlier, EXIT_MS) };
}

/**
 * Serves the server with a new bridge. Its processes must end once the bridge has stopped, or as soon as
 * the client has left if they are that client's own.
 */
export async function throughBridge(
  server: Command,
  visit: Visit,
  { settings = {}, ownSession = false },
): Promise<Observation> {
  const earlier = processIds();
  const bridge = await startBridge({ config: { mcpServers: { peer: { ...server, ...settings } } } });
  try {
    const seen = await visit({ url: bridge.url });
    const afterClient = ownSession ? await leftBehind([...earlier, bridge.pid], EXIT_MS) : [];
    await bridge.stop();
    return { ...seen, processes: [...afterClient, ...(await leftBehind(earlier, EXIT_MS))] };
  } finally {
    for (const line of bridge.logs) console.error(JSON.stringify(line));
  }
}

/** Two failures can agree too, so a direct run counts only if it shows that it worked. */
export function assertShows(value: unknown, text: string): void {
  const json = JSON.stringify(value);
  assert.ok(json?.includes(text), `The direct run gave ${json}, which lacks ${text}`);
}

/** `varies` matches the text that changes from one run to the next. */
export function compare(
  run: string,
  direct: Observation,
  bridged: Observation,
  varies = /^$/g,
): Difference[] {
  const comparable = (observation: Observation) =>
    JSON.parse(JSON.stringify(observation).replace(varies, "…"), (key, value) => {
      const emptied = key === "_meta" && Object.keys(value).length === 0;
      return emptied || ERA_MEMBERS.includes(key) ? undefined : value;
    });
  return [...walk(comparable(direct), comparable(bridged), [])].map(
    ({ keys: [column, ...rest], ...pair }) => ({
      column,
      run,
      path: rest.join("/"),
      ...pair,
    }),
  );
}

function* walk(
  direct: unknown,
  bridged: unknown,
  keys: string[],
): Generator<{ keys: string[]; direct: unknown; bridged: unknown }> {
  if (isObject(direct) && isObject(bridged)) {
    for (const key in { ...direct, ...bridged }) yield* walk(direct[key], bridged[key], [...keys, key]);
  } else if (direct !== bridged) yield { keys, direct, bridged };
}

const isObject = (value: unknown): value is Observation => value instanceof Object;
