import { randomBytes, scrypt } from "node:crypto";
import { promisify } from "node:util";
import type { Cluster } from "../../../cluster/cluster.ts";
import { NONCE_BYTES, seal, unseal } from "../../../cluster/seal.ts";
import { type CredentialStore, UnreadableCredentials } from "./store.ts";

/** Each refresh starts the year again. */
const TTL_MS = 365 * 24 * 3_600_000;
const FORMAT = "v1";

/** A lease belongs to a replica, so it does not keep two holders within one apart. */
const locked = new Set<string>();

/** Keeps credentials in the replicas' store, as `v1.<nonce>.<ciphertext>.<tag>`. */
export function clusterStore(id: string, cluster: Cluster, credentialsKey: string): CredentialStore {
  const name = `credentials:${id}`;
  let derived: Promise<Buffer> | undefined;
  // The setting may be a passphrase, hence scrypt. The salt keeps one server's record from opening as another's.
  const key = () => (derived ??= promisify<string, string, number, Buffer>(scrypt)(credentialsKey, name, 32));
  return {
    place: "Redis",
    async read() {
      const record = await cluster.records.get(name);
      return record === undefined ? undefined : decrypt(record, await key());
    },
    async write(text) {
      await cluster.records.put(name, encrypt(text, await key()), TTL_MS);
    },
    async tryLock() {
      const holder = `${cluster.id}:${name}`;
      if (locked.has(holder)) return undefined;
      locked.add(holder);
      const owner = await cluster.leases.claim(name).catch((error: unknown) => {
        locked.delete(holder);
        throw error;
      });
      if (owner === cluster.id) {
        return async () => {
          cluster.leases.release(name);
          locked.delete(holder);
        };
      }
      cluster.leases.forget(name);
      locked.delete(holder);
      return undefined;
    },
  };
}

function encrypt(text: string, key: Buffer): string {
  const nonce = randomBytes(NONCE_BYTES);
  const parts = [nonce, ...seal(key, nonce, Buffer.from(text))];
  return [FORMAT, ...parts.map((part) => part.toString("base64url"))].join(".");
}

function decrypt(record: string, key: Buffer): string {
  const [format, nonce = "", ciphertext = "", tag = ""] = record.split(".");
  if (format !== FORMAT)
    throw new UnreadableCredentials("they are in a format that this release does not read");
  try {
    const bytes = (part: string) => Buffer.from(part, "base64url");
    return unseal(key, bytes(nonce), bytes(ciphertext), bytes(tag)).toString();
  } catch {
    throw new UnreadableCredentials("credentialsKey does not open them");
  }
}
