/**
 * Tells systemd how the bridge stands. Node has no datagram Unix sockets, so `systemd-notify` carries
 * the word.
 */
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { Logger } from "../telemetry/log.ts";

const NOTIFY_MS = 10_000;

interface Notifier {
  ready(): void;
  reloading(): void;
  /** Resolves once everything has been sent. */
  stopping(): Promise<void>;
}

/** It does nothing unless a service manager listens. */
export function createNotifier({ NOTIFY_SOCKET, PATH }: NodeJS.ProcessEnv, log: Logger): Notifier {
  const options = { env: { NOTIFY_SOCKET, PATH }, timeout: NOTIFY_MS };
  let sent = Promise.resolve();

  /** One at a time, so that they arrive in order. */
  function send(...assignments: string[]): Promise<void> {
    if (!NOTIFY_SOCKET) return sent;
    sent = sent.then(async () => {
      await promisify(execFile)("systemd-notify", assignments, options).catch(({ code, stderr }) =>
        log.warn({ code, stderr }, "systemd-notify failed; it must be on PATH, with NotifyAccess=all"),
      );
    });
    return sent;
  }

  return {
    ready: () => void send("READY=1"),
    reloading: () => void send("RELOADING=1", `MONOTONIC_USEC=${process.hrtime.bigint() / 1000n}`),
    stopping: () => send("STOPPING=1"),
  };
}
