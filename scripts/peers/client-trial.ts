// Drives a client straight to a server of its own era, and through the bridge to a server of each era.

import { fileURLToPath } from "node:url";
import type { Client } from "./clients.ts";
import { assertShows, compare, directly, type Findings, type Observation, throughBridge } from "./compare.ts";
import { MARK } from "./mock-api.ts";
import { type Call, type Entry, ERAS, type Era } from "./peer.ts";

const serverOf = (era: Era) => ({
  command: process.execPath,
  args: [fileURLToPath(new URL("small-server.mjs", import.meta.url)), era],
});

export async function tryClient(client: Client): Promise<Findings> {
  // Each step is a column, a call, and what the call's result must show on a direct connection.
  const steps: [column: string, call: Call, shows: string][] = [["calls", ["echo", { words: MARK }], MARK]];
  if (!client.oneCall) steps.push(["state", ["count"], "2 calls"]);
  if (client.answers) steps.push(["questions", ["greet"], "Hello, Ada"]);

  async function visit(entry: Entry): Promise<Observation> {
    const { tools, results } = await client.drive(
      entry,
      steps.map(([, call]) => call),
    );
    return { lists: tools.sort(), ...Object.fromEntries(steps.map(([column], i) => [column, results[i]])) };
  }

  const direct = await directly(serverOf(client.era), visit);
  for (const [column, , shows] of steps) assertShows(direct[column], shows);
  const differences = [];
  for (const era of ERAS) {
    const ownSession = era === "legacy" && client.era === "legacy";
    const bridged = await throughBridge(serverOf(era), visit, { ownSession });
    differences.push(...compare(`${era} server`, direct, bridged, client.varies));
  }
  return { facts: { era: client.era }, compared: Object.keys(direct), differences };
}
