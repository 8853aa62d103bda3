// Word to all running bridges that some caller has logged in to a server, or out. They poll this one value, and read
// their callers' credentials only after it has changed.

import { randomUUID } from "node:crypto";
import { FileRecords } from "../../../cluster/file-records.ts";
import { storeIdOf, type VaultOptions } from "../storage/vault.ts";

const KEPT_MS = 600_000;

export interface LoginChanges {
  announce(): Promise<void>;
  version(): Promise<string | undefined>;
}

export function loginChanges(options: VaultOptions): LoginChanges {
  const { cluster, log } = options;
  const key = `logins:${storeIdOf({ ...options, caller: undefined })}`;
  // `mcp-bridge logout` is another process, and without Redis it shares only the state directory.
  const records = cluster.shared ? cluster.records : new FileRecords("login-changes", "", log);
  return { announce: () => records.put(key, randomUUID(), KEPT_MS), version: () => records.get(key) };
}
