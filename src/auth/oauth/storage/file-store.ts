import { mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { stateFolder } from "../../../cluster/state-files.ts";
import { tryLockFile } from "./file-lock.ts";
import type { CredentialStore } from "./store.ts";

/** Keeps credentials in `$XDG_STATE_HOME/mcp-bridge/credentials/<id>.json`, for this user's eyes only. */
export function fileStore(id: string): CredentialStore {
  const folder = stateFolder("credentials");
  const path = join(folder, `${id}.json`);
  return {
    place: path,
    read: () =>
      readFile(path, "utf8").catch((error: NodeJS.ErrnoException) => {
        if (error.code === "ENOENT") return undefined;
        throw error;
      }),
    // Writers hold the lock, so one draft name serves, and no killed writer's draft is left for long.
    async write(text) {
      const draft = `${path}.draft`;
      await rm(draft, { force: true });
      await writeFile(draft, text, { mode: 0o600, flag: "wx", flush: true });
      await rename(draft, path);
    },
    remove: () => rm(path, { force: true }),
    async tryLock() {
      await mkdir(folder, { recursive: true, mode: 0o700 });
      return tryLockFile(path);
    },
  };
}
