// Runs inside the sandbox: tries the row that its argument names, and prints what it found as JSON.
import { tryClient } from "./client-trial.ts";
import { CLIENTS } from "./clients.ts";
import { startMockApi } from "./mock-api.ts";
import { PAIRINGS, tryPairing } from "./pairings.ts";
import { tryServer } from "./server-trial.ts";
import { SERVERS } from "./servers.ts";

function tryRow(name: string) {
  if (name in SERVERS) return tryServer(SERVERS[name]);
  if (name in CLIENTS) return tryClient(CLIENTS[name]);
  return tryPairing(PAIRINGS[name]);
}

await startMockApi();
process.stdout.write(JSON.stringify(await tryRow(process.argv[2])), () => process.exit());
