// What the soak runs on: three replicas, their Redis, their servers and an OAuth provider.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Bridge } from "../../test/support/bridge.ts";
import { startFleet } from "../../test/support/fleet.ts";
import { createLedger } from "../../test/support/ledger.ts";
import { startFront } from "../../test/support/logins.ts";
import { protect } from "../../test/support/protected-server.ts";
import type { Books } from "./books.ts";
import { startLogins } from "./logins.ts";
import {
  ADMIN,
  CALLERS,
  EXTRA,
  globsOf,
  hasServer,
  limitsOf,
  MERGED_SERVERS,
  rulesOf,
  tokenOf,
} from "./policy.ts";
import { remoteLedger } from "./remote-ledger.ts";

const REPLICAS = 3;
/** Short, so that hung calls and abandoned work end within the run. */
export const TIMEOUTS = { callMs: 8000, parkMs: 4000, taskMs: 4000, idleMs: 4000, drainMs: 4000 };

export type Stage = Awaited<ReturnType<typeof startStage>>;

export async function startStage(books: Books) {
  const ledger = createLedger();
  const [front, logins] = await Promise.all([startFront(REPLICAS), startLogins(books)]);
  /** What the replicas reach over HTTP. */
  const parties = [logins.provider];

  /** A remote server to which each caller logs in. */
  async function own(era: "legacy" | "modern") {
    const server = await protect(remoteLedger(era, ledger.file, books), logins.provider);
    parties.push(server);
    return { url: server.url, oauth: { identity: "caller", scope: "read write" } };
  }

  /** A remote server that takes a caller's name for its token. */
  async function remote(era: "legacy" | "modern") {
    const introspect = (subject: string) => ({ resource: server.url, scope: "read write", subject });
    const server = await protect(remoteLedger(era, ledger.file, books), { issuer: "", introspect });
    parties.push(server);
    return { url: server.url, headers: { Authorization: "Bearer ${caller}" } };
  }

  const asks = ["ask", "look"];
  const env = { OWNER: "${caller}" };
  const servers = {
    legacy: ledger.server("legacy", { env, asks, taskAfterMs: 20 }),
    modern: ledger.server("modern", { env }),
    // The bridge has to learn which of its tools ask, and how soon.
    slow: ledger.server("legacy", { env }),
    shared: ledger.server("legacy", { asks, sessions: "shared" }),
    [EXTRA]: ledger.server("modern", { sessions: "shared" }),
    "remote-legacy": { ...(await remote("legacy")), taskAfterMs: 20 },
    "remote-modern": await remote("modern"),
    "own-legacy": await own("legacy"),
    "own-modern": await own("modern"),
  };
  const settingsOf = (edition: number) => ({
    access: rulesOf(edition),
    limits: limitsOf(edition),
    mcpServers: Object.fromEntries(Object.entries(servers).filter(([name]) => hasServer(edition, name))),
  });
  // All replicas append to one file.
  const auditFile = join(ledger.folder, "audit.jsonl");
  const merged = { servers: globsOf(MERGED_SERVERS) };
  const config = {
    audit: { file: auditFile },
    auth: { tokens: Object.fromEntries(CALLERS.map((caller) => [caller, tokenOf(caller)])), admins: [ADMIN] },
    publicUrl: front.origin,
    credentialsKey: "the-key-that-the-replicas-share",
    timeouts: TIMEOUTS,
    merged: { merged, search: { ...merged, search: true } },
    ...settingsOf(0),
  };
  const NODE_OPTIONS = `--max-old-space-size=128 --import=${import.meta.resolve("./probe.mjs")}`;
  const fleet = await startFleet(REPLICAS, { config, env: { NODE_OPTIONS } });
  const { bridges } = fleet;
  front.leadTo(bridges);
  /** Replicas that were ended on purpose. A load balancer would send them nothing. */
  const retired = new Set<Bridge>();
  /** For each edition of the policy, when the last replica gave it up. */
  const editionEnds = [Number.POSITIVE_INFINITY];

  return {
    ...fleet,
    ledger,
    auditFile,
    logins,
    parties,
    retired,

    retire(bridge: Bridge) {
      retired.add(bridge);
      front.leadTo(bridges.map((each) => (retired.has(each) ? bridges[0] : each)));
    },

    admit(bridge: Bridge, at: number) {
      bridges[at] = bridge;
      front.leadTo(bridges);
    },

    /** The editions that some replica may have had in force since then. */
    editionsSince: (time: number) => editionEnds.flatMap((end, edition) => (end > time ? edition : [])),

    /** Has every replica load the next edition, and gives its number. */
    async reload(pause: () => Promise<unknown>): Promise<number> {
      const edition = editionEnds.push(Number.POSITIVE_INFINITY) - 1;
      // Replicas that start later get it too.
      Object.assign(config, settingsOf(edition));
      for (const bridge of bridges) {
        writeFileSync(bridge.configFile, JSON.stringify({ ...config, redis: fleet.redis.url }));
        await pause();
        await signal(bridge, "SIGHUP", "reloaded");
      }
      editionEnds[edition - 1] = performance.now();
      return edition;
    },

    async stop() {
      await fleet.stop();
      for (const party of parties) party.close();
    },
  };
}

/** Sends a signal, and gives the line that the replica logs in answer. */
export function signal(bridge: Bridge, name: NodeJS.Signals, msg: string) {
  const earlier = new Set(bridge.logs);
  bridge.kill(name);
  return bridge.waitForLog((line) => line.msg === msg && !earlier.has(line));
}
