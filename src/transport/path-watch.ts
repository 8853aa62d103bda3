/** Two ways to notice a connection that is open but carries nothing, as when a proxy has stopped forwarding it. */
import { setTimeout as sleep } from "node:timers/promises";

export const LOOK_MS = 10_000;
/** A server that has just woken up may answer the new connection a moment before the old one. */
const GRACE_MS = 2000;

/** The least silence after which a stream that has had heartbeats is taken for dead. */
const SILENCE_MS = 35_000;
/** A comment that comes sooner after the last bytes is a greeting, and no heartbeat. */
const LEAST_BEAT_MS = 500;

/** A lasting connection to a server: a WebSocket, or the stream of HTTP+SSE. */
export interface Path {
  /** Any number that changes whenever the connection shows life. */
  activity(): number;
  /** Asks the server for a sign of life on this connection. */
  ping(): void;
  /** Whether the server answers on a new connection. It never rejects. */
  answersAfresh(): Promise<boolean>;
  dead(): void;
}

/**
 * Watches a connection by pings. A missing answer proves nothing by itself, since a server that is busy with a call
 * is silent too. So the path is dead only if the server answers on a new connection meanwhile.
 *
 * Returns a function that ends the watch.
 */
export function watchPath(path: Path): () => void {
  let seen = path.activity();
  let silentLooks = 0;
  let watching = true;
  const silent = () => watching && path.activity() === seen;

  const look = async () => {
    silentLooks = silent() ? silentLooks + 1 : 0;
    seen = path.activity();
    if (silentLooks === 0) return;
    const before = seen;
    // A server that stays silent gets ever fewer new connections: at the 2nd, 3rd, 5th, 9th look and so on.
    const compare = Number.isInteger(Math.log2(silentLooks - 1)) && path.answersAfresh();
    path.ping();
    if (!(await compare)) return;
    await sleep(GRACE_MS, undefined, { ref: false });
    if (seen === before && silent()) path.dead();
  };

  const timer = setInterval(look, LOOK_MS).unref();
  return () => {
    watching = false;
    clearInterval(timer);
  };
}

/**
 * Watches an event stream by the server's heartbeats, if it sends any. No ping can test a stream of
 * Streamable HTTP, since the answer would come on the ping's own POST.
 */
export class HeartbeatWatch {
  #timer: NodeJS.Timeout | undefined;
  #heardAt = Number.POSITIVE_INFINITY;
  /** The longest wait for a heartbeat so far, or 0 if there has been none. */
  #beatMs = 0;

  constructor(private readonly dead: () => void) {}

  /** The stream's head has come, or some of its bytes. */
  heard(heartbeat: boolean): void {
    const now = performance.now();
    const waited = now - this.#heardAt;
    this.#heardAt = now;
    if (heartbeat && waited >= LEAST_BEAT_MS) this.#beatMs = Math.max(this.#beatMs, waited);
    this.stop();
    if (this.#beatMs > 0) this.#timer = setTimeout(this.dead, Math.max(SILENCE_MS, 2 * this.#beatMs)).unref();
  }

  stop(): void {
    clearTimeout(this.#timer);
  }
}
