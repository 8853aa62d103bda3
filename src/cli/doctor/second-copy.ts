import { setTimeout as sleep } from "node:timers/promises";
import { variesByCaller } from "../../config/server.ts";
import { BridgeError, serverFault } from "../../protocol/errors.ts";
import type { Json } from "../../protocol/json/bytes.ts";
import type { Era } from "../../protocol/revisions.ts";
import type { Server } from "../../routing/server.ts";
import type { Advice } from "./findings.ts";
import { viewWith } from "./view.ts";

/** A copy that waits for a lock says nothing. It gets this long, besides five times what the first one took. */
const PATIENCE_MS = 3000;
/** Some servers open their port, and die of it, only after they have answered. */
const LINGER_MS = 200;

/**
 * Starts a stdio server beside a running copy of itself, as a second session would. Returns advice if
 * either copy fails.
 */
export async function trySecondCopy(
  server: Server,
  era: Era,
  capabilities: Json,
): Promise<Advice | undefined> {
  const { name, settings, mode } = server.context;
  // With `${caller}`, each caller's copy may have a lock of its own.
  if (settings.target.kind !== "command" || mode.runsOnce || variesByCaller(settings.target))
    return undefined;

  const started = performance.now();
  let failure: BridgeError | undefined;
  await viewWith(server, era, capabilities, {
    async whileOpen(first) {
      const signal = AbortSignal.timeout(Math.round(PATIENCE_MS + 5 * (performance.now() - started)));
      try {
        await viewWith(server, era, capabilities, {
          signal,
          async whileOpen(second) {
            await sleep(LINGER_MS);
            if (!first.open || !second.open) throw serverFault(name, "upstream_closed", "exited");
          },
        });
      } catch (error) {
        failure = signal.aborted ? serverFault(name, "timeout", "did not answer") : BridgeError.from(error);
      }
    },
  });
  return (
    failure && {
      message: `It works alone, but not beside a second copy, perhaps because of a lock or a port. ${failure.message}`,
      fix: 'Set "sessions": "single" in its entry, or use --sessions single.',
    }
  );
}
