import { hash } from "node:crypto";
import { resolve } from "node:path";
import { RunningBridge } from "../bridge.ts";
import { ConfigError } from "../config/error.ts";
import { ALL } from "../config/merged.ts";
import type { Settings } from "../config/settings.ts";
import { BridgeError } from "../protocol/errors.ts";
import { createLogger, type Logger } from "../telemetry/log.ts";
import { banner } from "./banner.ts";
import { tuneHeap } from "./heap.ts";
import { guardProcess } from "./last-resort.ts";
import { createNotifier } from "./notify.ts";
import { Signals } from "./signals.ts";
import { inheritedSockets, onSockets } from "./sockets.ts";

/** Runs the bridge until it is told to stop. `load` reads the settings, at the start and on each SIGHUP. */
export async function serve(load: () => Settings): Promise<number> {
  const sockets = inheritedSockets(process.env);
  const settings = onSockets(load(), sockets);
  refuseOwnChild(settings);
  const log = createLogger(settings.logLevel);
  guardProcess(log);
  const signals = new Signals(settings.listen === "stdio" ? "stop" : "reload");
  const notifier = createNotifier(process.env, log);

  const fds = { main: sockets.main?.fd, admin: sockets.admin?.fd };
  const bridge = await RunningBridge.start(settings, { log, ownsProcess: true, ownPort: true, fds });
  announce(bridge, settings, log);
  notifier.ready();
  tuneHeap();
  void bridge.clientLeft.then(() => signals.abort("end of input"));
  void signals.hurried.then(() => bridge.hurry());

  signals.onReload(async () => {
    notifier.reloading();
    bridge.reopenAudit();
    try {
      await bridge.prepareReload();
      bridge.reload(onSockets(load(), sockets));
    } catch (error) {
      log.error({ cause: BridgeError.from(error).message }, "the reload changed nothing");
    }
    notifier.ready();
  });

  log.info({ cause: await signals.stopped }, "draining");
  await Promise.all([notifier.stopping(), bridge.close()]);
  log.info("stopped");
  return 0;
}

/**
 * A script may hide that an entry starts this same bridge, which would then start itself without end. So each
 * bridge leaves a mark in the environment that its servers inherit.
 */
function refuseOwnChild({ file, servers }: Settings): void {
  if (file === undefined) return;
  const mark = hash("sha256", JSON.stringify([resolve(file), ...servers.keys()])).slice(0, 16);
  const { MCP_BRIDGE_ANCESTORS: marks = "" } = process.env;
  if (marks.includes(mark))
    throw new ConfigError(
      `This bridge was started by itself, through an entry of ${file}. Remove that entry`,
    );
  process.env.MCP_BRIDGE_ANCESTORS = `${marks} ${mark}`.trim();
}

/** Says where the bridge listens: to a person with a banner, and otherwise in the log. */
function announce({ http }: RunningBridge, { logLevel, auth, main, merges }: Settings, log: Logger): void {
  if (!http) return;
  const { url, adminUrl: admin, urls: servers } = http;
  if (url && servers && process.stderr.isTTY && logLevel !== "silent") {
    // One entry for a merged endpoint stands for all its servers.
    const merged = new Set([...merges.values()].flatMap(({ servers }) => servers));
    const urls = Object.entries(servers);
    const entries: typeof urls = main === ALL ? [["all", url]] : urls.filter(([name]) => !merged.has(name));
    process.stderr.write(banner(urls, admin ?? new URL(url).origin, auth, entries));
  } else log.info({ url, admin, servers }, "listening");
}
