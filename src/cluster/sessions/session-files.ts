import { once } from "node:events";
import { mkdir, rm } from "node:fs/promises";
import { connect, createServer, type Server } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { Logger } from "../../telemetry/log.ts";
import { keyFrom, sealText, unsealText } from "../seal.ts";
import { StateFiles, stateFolder } from "../state-files.ts";
import type { SessionStore } from "./store.ts";

const FOLDER = "sessions";
/** Bridges with different `idleMs` share the folder, so each file says for itself when it expires. */
const LEAST_FILE_AGE_MS = 7 * 24 * 3_600_000;
/** The longest path that every system takes for a socket. */
const SOCKET_PATH_BYTES = 103;

/** It is a stored format. */
interface SessionFile {
  /** The id of the bridge that holds the session. */
  readonly holder: string;
  readonly expiresAt: number;
  readonly sealed: string;
}

/**
 * The sessions of a bridge that has no replicas, in the state directory.
 *
 * Other bridges may share that directory. A bridge shows them that it lives by listening on a local socket,
 * which the system closes however the process ends. A process id would not do: in a container each run has the same.
 */
export class SessionFiles implements SessionStore {
  readonly #id: string;
  readonly #log: Logger;
  readonly #files: StateFiles<SessionFile>;
  /** Resolves to undefined if it cannot listen. */
  #socket: Promise<Server | undefined> | undefined;

  constructor(id: string, idleMs: number, log: Logger) {
    this.#id = id;
    this.#log = log;
    const maxAgeMs = Math.max(idleMs, LEAST_FILE_AGE_MS);
    this.#files = new StateFiles({ folder: FOLDER, version: 1, maxAgeMs, parse }, log);
  }

  async hold(): Promise<void> {
    this.#socket ??= this.#listen();
    await this.#socket;
  }

  async replicaOf(): Promise<undefined> {}

  async take(key: string): Promise<string | undefined> {
    const file = (await this.#files.read(key))?.value;
    if (!file || file.expiresAt < Date.now() || (await isAlive(file.holder))) return undefined;
    await this.hold();
    return unsealText(file.sealed, keyFrom(key));
  }

  async save(key: string, text: string, ttlMs: number): Promise<void> {
    const file = { holder: this.#id, expiresAt: Date.now() + ttlMs, sealed: sealText(text, keyFrom(key)) };
    // Without the socket, this bridge would pass for dead.
    const socket = await this.#socket;
    await (socket ? this.#files.write(key, file) : this.#files.remove(key));
  }

  /** All are released together, when the socket closes. */
  release(): void {}

  remove(key: string): void {
    // It must not overtake a save.
    void this.#socket?.then(() => this.#files.remove(key));
  }

  async close(): Promise<void> {
    const socket = await this.#socket;
    await this.#files.settled();
    socket?.close();
  }

  async #listen(): Promise<Server | undefined> {
    const path = socketOf(this.#id);
    const server = createServer((visitor) => visitor.destroy()).unref();
    try {
      if (process.platform !== "win32") await mkdir(dirname(path), { recursive: true, mode: 0o700 });
      await once(server.listen({ path, exclusive: true }), "listening");
      return server.on("error", (err) => this.#log.debug({ err }, "the sessions' socket failed"));
    } catch (err) {
      this.#log.info({ err }, "cannot use the state directory, so clients' sessions end with this process");
      return undefined;
    }
  }
}

function parse(stored: unknown): SessionFile {
  const { holder, expiresAt, sealed } = stored as SessionFile;
  if (!/^[\w-]+$/.test(holder) || typeof expiresAt !== "number") throw new TypeError("No session's file");
  return { holder, expiresAt, sealed: String(sealed) };
}

function socketOf(bridge: string): string {
  if (process.platform === "win32") return `\\\\.\\pipe\\mcp-bridge-${bridge}`;
  const path = join(stateFolder(FOLDER), bridge);
  return Buffer.byteLength(path) <= SOCKET_PATH_BYTES ? path : join(tmpdir(), `mcp-bridge-${bridge}`);
}

/** In doubt a bridge counts as alive. The socket that a killed one has left is deleted. */
async function isAlive(bridge: string): Promise<boolean> {
  const path = socketOf(bridge);
  const socket = connect(path);
  const failure = await once(socket, "connect").then(
    () => undefined,
    ({ code }: NodeJS.ErrnoException) => code,
  );
  socket.destroy();
  if (failure === "ECONNREFUSED") await rm(path, { force: true }).catch(() => {});
  return failure !== "ECONNREFUSED" && failure !== "ENOENT";
}
