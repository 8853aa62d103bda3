// Word to all running bridges that some caller has logged in to a server, or out. They poll this one value, and read
// their callers' credentials only after it has changed.

import { randomUUID } from "node:crypto";
import { StateFiles } from "../../../cluster/state-files.ts";
import { storeIdOf, type VaultOptions } from "../storage/vault.ts";

const KEPT_MS = 600_000;
const FORMAT = { folder: "login-changes", version: 1, maxAgeMs: KEPT_MS, parse: String };

export interface LoginChanges {
  announce(): Promise<void>;
  version(): Promise<string | undefined>;
}

export function loginChanges(options: VaultOptions): LoginChanges {
  const { cluster, log } = options;
  const key = `logins:${storeIdOf({ ...options, caller: undefined })}`;
  if (cluster.shared) {
    return {
      announce: () => cluster.records.put(key, randomUUID(), KEPT_MS),
      version: () => cluster.records.get(key),
    };
  }
  // `mcp-bridge logout` is another process, and without Redis it shares only the state directory.
  const files = new StateFiles(FORMAT, log);
  return {
    announce: () => files.write(key, randomUUID()),
    version: async () => (await files.read(key))?.value,
  };
}
