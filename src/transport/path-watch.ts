import { setTimeout as sleep } from "node:timers/promises";

export const LOOK_MS = 10_000;
/** A server that has just woken up may answer the new connection a moment before the old one. */
const GRACE_MS = 2000;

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
 * Notices a connection that is open but carries nothing, as when a proxy has stopped forwarding it.
 * A ping without an answer does not prove that, since a server that is busy with a call is silent too.
 * So the path is dead only if the server answers on a new connection meanwhile.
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
