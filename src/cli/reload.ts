import { isDeepStrictEqual } from "node:util";
import { ConfigError } from "../config/error.ts";
import type { Settings } from "../config/settings.ts";
import { BridgeError } from "../protocol/errors.ts";
import type { Logger } from "../telemetry/log.ts";

const SECTIONS = new Set(["auth", "timeouts", "limits"]);

/**
 * Reads the settings again, and returns the servers, unless there is a fault. All else waits for a
 * restart.
 */
export function reload(
  running: Settings,
  load: () => Settings,
  log: Logger,
): Settings["servers"] | undefined {
  try {
    const next = load();
    // Its servers would come with the default for stdio, which hands them the client's roots.
    if (next.listen === "stdio") throw new ConfigError("listen can become stdio only by a restart");
    const settings = changedKeys(running, next).filter((key) => key !== "servers");
    if (settings.length > 0) log.warn({ settings }, "these settings need a restart");
    return next.servers;
  } catch (error) {
    log.error({ cause: BridgeError.from(error).message }, "the reload changed nothing");
    return undefined;
  }
}

/** Keys only, such as `auth.tokens`: a value may be a secret. */
function changedKeys(before: object, after: object): string[] {
  return Object.keys({ ...before, ...after }).flatMap((key) => {
    const [was, is] = [Reflect.get(before, key), Reflect.get(after, key)];
    if (SECTIONS.has(key)) return changedKeys(was, is).map((member) => `${key}.${member}`);
    return isDeepStrictEqual(was, is) ? [] : key;
  });
}
