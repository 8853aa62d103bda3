import type { ChildProcessWithoutNullStreams } from "node:child_process";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Target } from "../../config/settings.ts";
import { within } from "../../runtime/deadline.ts";
import type { Channel, DialOptions, Receiver } from "../channel.ts";
import { ServerDuplex } from "../server-inbox.ts";
import { logStderr, secretMask } from "./child-stderr.ts";
import { lineSink, readLines } from "./lines.ts";
import { endGroup, spawnGroup } from "./process-group.ts";

/** How long a child has to exit once its input has ended. */
const EXIT_MS = 1000;
/** How long the pipes of a child that has exited are read, if a grandchild keeps them open. */
const LAST_OUTPUT_MS = 100;

/** A server that is a child process, spoken to over its stdin and stdout. */
export class ChildChannel extends ServerDuplex implements Channel {
  readonly kind = "stdio";
  /** Set once there is a process. */
  #endProcess: (() => Promise<void>) | undefined;

  constructor(
    private readonly target: Extract<Target, { kind: "command" }>,
    options: DialOptions,
  ) {
    super(options);
  }

  override start(receiver: Receiver): void {
    const { command, args, cwd, env } = this.target;
    super.start(receiver);
    try {
      const child = spawnGroup(command, args, { cwd, env: childEnv(env) });
      child.on("error", (error) => this.#unavailable(error));
      if (child.pid !== undefined) this.#supervise(child, child.pid);
    } catch (error) {
      queueMicrotask(() => this.#unavailable(error as Error));
    }
  }

  async close(): Promise<void> {
    this.stop();
    await this.#endProcess?.();
  }

  #supervise(child: ChildProcessWithoutNullStreams, pid: number): void {
    const { log, limits } = this.options;
    const { stdin, stdout, stderr } = child;
    this.connect(lineSink(stdin));
    readLines(stdout, limits.responseBytes, this);
    const lastLines = logStderr(stderr, log, secretMask(this.target.args, this.target.env));
    stderr.on("data", () => this.options.onStderr?.(lastLines));

    const exited = new Promise((resolve) => child.once("exit", resolve));
    const closed = new Promise((resolve) => child.once("close", resolve));
    // The extra turn reads what is in the pipes, however late the timer ran.
    const outputRead = exited.then(() => within(LAST_OUTPUT_MS, closed)).then(() => nextTurn());

    const end = async () => {
      void this.outbox.drained().then(() => stdin.end());
      await within(EXIT_MS, exited);
      await endGroup(pid);
      await within(EXIT_MS, outputRead);
      this.outbox.discard();
      for (const stream of [stdin, stdout, stderr]) stream.destroy();
    };
    let ended: Promise<void> | undefined;
    const stop = () => (ended ??= end());
    this.#endProcess = stop;

    // A child that has closed either pipe is of no more use, even if it lives.
    child.once("exit", stop);
    stdout.once("end", stop);
    for (const stream of [stdin, stdout, stderr]) stream.on("error", stop);

    void outputRead.then(() => {
      if (!this.open) return;
      const { exitCode, signalCode: signal } = child;
      const data = signal ? { signal } : { exitCode };
      const did = signal ? `was ended by ${signal}` : `exited with code ${exitCode}`;
      const cause = this.error("upstream_closed", did, { data });
      log.warn({ ...data, stderr: lastLines() }, "%s", cause.message);
      this.end(cause);
    });
  }

  // Node's own message may quote an argument, so only its code is passed on.
  #unavailable({ code }: NodeJS.ErrnoException): void {
    const { command, cwd } = this.target;
    const missing = `"${command}"${cwd === undefined ? "" : ` or the directory "${cwd}"`} was not found`;
    const did = `could not be started: ${code === "ENOENT" ? missing : `"${command}" failed`} (${code})`;
    this.unreachable(this.error("upstream_unavailable", did, { retryable: true }));
  }
}

/** What programs need in order to run at all. Every other variable may be a secret of the bridge's. */
const SAFE = [
  /^(?:PATH|HOME|USER|LOGNAME|SHELL|TERM|TMPDIR|TEMP|TMP)$/,
  /^MCP_BRIDGE_ANCESTORS$/,
  /^(?:LANG|LANGUAGE|LC_\w+|TZ)$/,
  /^(?:DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|XDG_\w+)$/,
  /^(?:HTTP|HTTPS|ALL|NO)_PROXY$/,
  /^(?:NODE_EXTRA_CA_CERTS|SSL_CERT_FILE|SSL_CERT_DIR|REQUESTS_CA_BUNDLE|CURL_CA_BUNDLE)$/,
  /^(?:APPDATA|LOCALAPPDATA|PROGRAMDATA|PROGRAMFILES|PROGRAMFILES\(X86\)|PROCESSOR_ARCHITECTURE)$/,
  /^(?:COMSPEC|PATHEXT|SYSTEMDRIVE|SYSTEMROOT|WINDIR|HOMEDRIVE|HOMEPATH|USERNAME|USERPROFILE)$/,
];

/** A child's whole environment. */
export function childEnv(configured: Readonly<Record<string, string>>): NodeJS.ProcessEnv {
  const safe = Object.entries(process.env).filter(([name]) => SAFE.some((re) => re.test(name.toUpperCase())));
  return { ...Object.fromEntries(safe), ...configured };
}
