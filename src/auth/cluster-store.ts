import { createCipheriv, createDecipheriv, randomBytes, scrypt } from "node:crypto";
import { promisify } from "node:util";
import type { Cluster } from "../cluster/cluster.ts";
import { type CredentialStore, UnreadableCredentials } from "./store.ts";

/** Each refresh starts the year again. */
const TTL_MS = 365 * 24 * 3_600_000;
const CIPHER = "aes-256-gcm";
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
  const nonce = randomBytes(12);
  const cipher = createCipheriv(CIPHER, key, nonce);
  const parts = [nonce, Buffer.concat([cipher.update(text), cipher.final()]), cipher.getAuthTag()];
  return [FORMAT, ...parts.map((part) => part.toString("base64url"))].join(".");
}

function decrypt(record: string, key: Buffer): string {
  const [format, nonce = "", ciphertext = "", tag = ""] = record.split(".");
  if (format !== FORMAT)
    throw new UnreadableCredentials("they are in a format that this release does not read");
  try {
    const decipher = createDecipheriv(CIPHER, key, Buffer.from(nonce, "base64url"), { authTagLength: 16 });
    decipher.setAuthTag(Buffer.from(tag, "base64url"));
    return Buffer.concat([decipher.update(ciphertext, "base64url"), decipher.final()]).toString();
  } catch {
    throw new UnreadableCredentials("credentialsKey does not open them");
  }
}
