// A real client with a real server, where a client's second run meets what its first one left.

import { mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { realServer } from "../../test/servers/real.ts";
import { CLIENTS } from "./clients.ts";
import { asSetting, assertShows, compare, directly, type Findings, throughBridge } from "./compare.ts";
import type { Call, Command, Entry } from "./peer.ts";
import { SERVERS } from "./servers.ts";

interface Pairing {
  client: string;
  server: Command;
  settings?: object;
  call: Call;
  /** What the second run's result must hold on a direct connection. */
  shows: string;
  /** The folders that the two runs start in. */
  projects: [string, string];
}

const browserTwice = (client: string): Pairing => ({
  client,
  server: SERVERS["@playwright/mcp"].entry,
  call: ["browser_evaluate", { function: "() => 6 * 7" }],
  shows: "42",
  projects: ["one", "one"],
});

export const PAIRINGS: Record<string, Pairing> = {
  "Gemini CLI twice in a row, with Playwright's browser": browserTwice("@google/gemini-cli"),
  "mcporter twice in a row, with Playwright's browser": browserTwice("mcporter"),
  "Claude Code in two projects, with server-filesystem": {
    client: "@anthropic-ai/claude-code",
    server: realServer("filesystem"),
    settings: { roots: "client" },
    call: ["list_allowed_directories"],
    shows: "/two",
    projects: ["one", "two"],
  },
};

export async function tryPairing({
  client,
  server,
  settings,
  call,
  shows,
  projects,
}: Pairing): Promise<Findings> {
  const { drive, era } = CLIENTS[client];
  async function visit(entry: Entry) {
    const calls = [];
    for (const project of projects) {
      mkdirSync(join(homedir(), project), { recursive: true });
      process.chdir(join(homedir(), project));
      calls.push((await drive(entry, [call])).results);
    }
    return { calls };
  }

  const direct = await directly(server, visit);
  assertShows((direct.calls as unknown[])[1], shows);
  const bridged = await throughBridge(server, visit, { settings, ownSession: era === "legacy" });
  return {
    facts: { setting: asSetting(settings) },
    compared: Object.keys(direct),
    differences: compare(`${era} client`, direct, bridged),
  };
}
