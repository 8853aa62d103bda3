// What the soak runs on: three replicas, their Redis and their servers.

import { join } from "node:path";
import type { Bridge } from "../../test/support/bridge.ts";
import { startFleet } from "../../test/support/fleet.ts";
import { createLedger } from "../../test/support/ledger.ts";
import type { Random } from "./random.ts";

export const CALLERS = ["ann", "bob", "cy"];
export const SERVERS = ["legacy", "shared", "modern"];
/** Short, so that hung calls and abandoned work end within the run. */
export const TIMEOUTS = { callMs: 4000, parkMs: 3000, taskMs: 3000, idleMs: 2000, drainMs: 4000 };

export const tokenOf = (caller: string) => `token-of-${caller}`;

export type Stage = Awaited<ReturnType<typeof startStage>>;

export async function startStage() {
  const ledger = createLedger();
  const asks = ["ask", "look"];
  const env = { OWNER: "${caller}" };
  // All replicas append to one file.
  const auditFile = join(ledger.folder, "audit.jsonl");
  const config = {
    audit: { file: auditFile },
    auth: { tokens: Object.fromEntries(CALLERS.map((caller) => [caller, tokenOf(caller)])), admins: ["ann"] },
    timeouts: TIMEOUTS,
    limits: { bufferedBytes: 256 * 1024 },
    mcpServers: {
      legacy: ledger.server("legacy", { env, asks, taskAfterMs: 20 }),
      shared: ledger.server("legacy", { asks, sessions: "shared" }),
      modern: ledger.server("modern", { env }),
    },
  };
  const NODE_OPTIONS = `--max-old-space-size=128 --import=${import.meta.resolve("./probe.mjs")}`;
  const fleet = await startFleet(3, { config, env: { NODE_OPTIONS } });
  /** Replicas that were ended on purpose. A load balancer would send them nothing. */
  const retired = new Set<Bridge>();

  return {
    ...fleet,
    ledger,
    auditFile,
    retired,
    urlOf(server: string, random: Random): string {
      return `${random.pick(fleet.bridges.filter((bridge) => !retired.has(bridge))).url}/${server}`;
    },
  };
}
