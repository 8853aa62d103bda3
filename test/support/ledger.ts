// The test's side of test/servers/ledger.mjs.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { eventually } from "./polling.ts";
import { ASKABLE, retryOf } from "./questions.ts";

const SERVER = fileURLToPath(new URL("../servers/ledger.mjs", import.meta.url));

export const WITH_TASKS = { ...ASKABLE, extensions: { "io.modelcontextprotocol/tasks": {} } };

export type Ledger = ReturnType<typeof createLedger>;

export function createLedger() {
  const folder = mkdtempSync(join(tmpdir(), "mcp-bridge-ledger-"));
  const file = join(folder, "ledger");
  writeFileSync(file, "");

  /** `event` is `start`, `began`, `effect` or `cancelled`. `replica` is the process id of the server's bridge. */
  function entries(event: string, key?: string): { key: string; pid: number; replica: number }[] {
    const lines = readFileSync(file, "utf8").split("\n").slice(0, -1);
    const all = lines.map((line) => JSON.parse(line));
    return all.filter((entry) => entry.event === event && (key === undefined || entry.key === key));
  }

  return {
    folder,
    file,
    entries,
    /** The key of each call that began, sorted. */
    begun: () =>
      entries("began")
        .map(({ key }) => key)
        .sort(),
    /** The settings of a server that writes here. `args` reach it as its `words`. */
    server: (era: "legacy" | "modern", { args = [], ...more }: Record<string, unknown> = {}) => ({
      command: process.execPath,
      args: [SERVER, era, file, ...(args as string[])],
      ...more,
    }),
    saw: (event: string, key: string) =>
      eventually(() => entries(event, key)[0] ?? assert.fail(`No "${event}" of ${key}`)),
    /** Lets a call with `held` finish. */
    release: (key: string) => writeFileSync(`${file}.${key}`, ""),
    /** The servers that are running. */
    alive() {
      // In a long run the system gives a dead server's id to another process.
      const listed = execFileSync("ps", ["-eww", "-o", "pid=,args="], { encoding: "utf8" }).split("\n");
      const latest = new Map(entries("start").map((entry) => [entry.pid, entry]));
      return listed.flatMap((line) => (line.includes(file) && latest.get(Number.parseInt(line, 10))) || []);
    },
    remove: () => rmSync(folder, { recursive: true, force: true }),
  };
}

export const answersFor = (key: string, count: number) =>
  Array.from({ length: count }, (_, at) => `${key} ${at + 1}!`);

/** Makes a call that asks, and gives the params of its retry. */
export async function park(client, key: string, { name = "ask", ...more } = {}) {
  const params = { name, arguments: { key, questions: 1, ...more } };
  return retryOf(params, await client.request("tools/call", params, { capabilities: ASKABLE }));
}

/** What the tool says of a call that must have succeeded. */
export function reportOf({ result, error, status }) {
  return result?.structuredContent ?? assert.fail(JSON.stringify({ status, error, result }));
}
