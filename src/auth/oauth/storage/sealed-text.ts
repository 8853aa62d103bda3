// Secrets in the replicas' store, as `v1.<nonce>.<ciphertext>.<tag>`.

import { randomBytes } from "node:crypto";
import { NONCE_BYTES, seal, unseal } from "../../../cluster/seal.ts";
import { UnreadableCredentials } from "./store.ts";

const FORMAT = "v1";

export function encrypt(text: string, key: Buffer): string {
  const nonce = randomBytes(NONCE_BYTES);
  const parts = [nonce, ...seal(key, nonce, Buffer.from(text))];
  return [FORMAT, ...parts.map((part) => part.toString("base64url"))].join(".");
}

export function decrypt(record: string, key: Buffer): string {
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
