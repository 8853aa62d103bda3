/** The library. docs/library.md shows its use. */

import type { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { RunningBridge } from "./bridge.ts";
import { ConfigError } from "./config/error.ts";
import { settingsFrom } from "./config/load.ts";
import type { BridgeOptions, Settings } from "./config/settings.ts";
import { logTo } from "./telemetry/log.ts";

export type { BridgeOptions, InProcessTransport, ServerOptions } from "./config/settings.ts";
export { ConfigError };

/** What is no setting, and so cannot be in a file. */
export interface BridgeHooks {
  /** Takes the log, a JSON line at a time. `process.stderr` by default. */
  readonly log?: { write(line: string): unknown };
}

export interface Bridge {
  /** Where clients connect. Undefined unless `listen` is a URL. */
  readonly url: string | undefined;
  /** The origin of `adminListen`, if that is set. */
  readonly adminUrl: string | undefined;
  /** Serves a request of the application's own HTTP server. Its path may have any prefix before `/mcp` or `/sse`. */
  readonly handleRequest: (request: IncomingMessage, response: ServerResponse) => void;
  /** The same for that server's `upgrade` event, which WebSocket clients need. */
  readonly handleUpgrade: (request: IncomingMessage, socket: Duplex, head: Buffer) => void;
  /** Takes up new settings, as the command does at SIGHUP. If it throws a `ConfigError`, nothing has changed. */
  reload(options: BridgeOptions): void;
  /** Lets calls in flight finish, for `timeouts.drainMs` at most, and then ends every session and port. */
  close(): Promise<void>;
}

/** Starts a bridge. It rejects with a `ConfigError` if a setting is wrong or a port cannot be opened. */
export async function createBridge(options: BridgeOptions, hooks: BridgeHooks = {}): Promise<Bridge> {
  const settings = settingsOf(options);
  const log = logTo(hooks.log ?? process.stderr, settings.logLevel);
  const bridge = await RunningBridge.start(settings, {
    log,
    ownsProcess: false,
    ownPort: options.listen !== false,
  });
  await bridge.prepareReload().catch(async (error) => {
    await bridge.close();
    throw error;
  });
  void bridge.clientLeft.then(() => bridge.close());

  function embedded() {
    if (bridge.http?.embedded) return bridge.http.embedded;
    throw new ConfigError("listen is stdio, so the bridge takes no HTTP requests");
  }

  return {
    url: bridge.http?.url,
    adminUrl: bridge.http?.adminUrl,
    handleRequest: (request, response) => embedded().serve(request, response),
    handleUpgrade: (request, socket, head) => embedded().upgrade(request, socket, head),
    reload(next) {
      bridge.reopenAudit();
      bridge.reload(settingsOf(next));
    },
    close: () => bridge.close(),
  };
}

function settingsOf(options: BridgeOptions): Settings {
  return settingsFrom(options?.listen === false ? { ...options, listen: undefined } : options);
}
