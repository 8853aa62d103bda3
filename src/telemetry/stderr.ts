/**
 * Writes the command's log to stderr. Its reader may stop: a client that starts the bridge may never read
 * it, and a person may press Ctrl-S. pino's synchronous destination would then stop every call, and
 * `process.stderr` would queue lines without bound and lose them at exit.
 */
import { writeSync } from "node:fs";

const MAX_BACKLOG_BYTES = 1024 * 1024;
const RETRY_MS = 10;
const EXIT_WAIT_MS = 1000;

type Stderr = typeof process.stderr & { readonly _handle: { setBlocking(blocking: boolean): void } };

/** Returns a writer that never waits for the reader. `onDropped` is called once the reader is back. */
export function openStderr(onDropped: (lines: number) => void): (line: string) => void {
  // Opening the stream also makes a pipe non-blocking.
  const { fd, isTTY, _handle } = process.stderr.on("error", () => {}) as Stderr;
  // Node makes a terminal blocking, so Ctrl-S would freeze the process. It has no public way to undo that.
  if (isTTY) _handle.setBlocking(false);
  const backlog: Buffer[] = [];
  let bytes = 0;
  let dropped = 0;

  /** Writes what the reader has room for, and says whether that was all. */
  function flush(): boolean {
    for (let head = backlog[0]; head; head = backlog[0]) {
      let written = head.length;
      try {
        written = writeSync(fd, head);
      } catch (error) {
        // After any other error, such as EPIPE, there is nobody to tell.
        if ((error as NodeJS.ErrnoException).code === "EAGAIN") return false;
      }
      bytes -= written;
      if (written < head.length) backlog[0] = head.subarray(written);
      else backlog.shift();
    }
    const lines = dropped;
    dropped = 0;
    if (lines > 0) onDropped(lines);
    return backlog.length === 0;
  }

  function pump(): void {
    if (!flush()) setTimeout(pump, RETRY_MS).unref();
  }

  process.on("exit", () => {
    const deadline = performance.now() + EXIT_WAIT_MS;
    const clock = new Int32Array(new SharedArrayBuffer(4));
    while (!flush() && performance.now() < deadline) Atomics.wait(clock, 0, 0, RETRY_MS);
  });

  return (line) => {
    if (bytes > MAX_BACKLOG_BYTES) {
      dropped++;
      return;
    }
    const buffer = Buffer.from(line);
    bytes += buffer.length;
    if (backlog.push(buffer) === 1) pump();
  };
}
