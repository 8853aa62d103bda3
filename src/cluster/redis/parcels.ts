// A large body waits in Redis under a key, encrypted with a secret that only the pub/sub message carries.
import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import type { RedisClientType } from "@keyv/redis";
import { parcelKey } from "./keys.ts";

const CIPHER = "aes-256-gcm";
/** Each secret encrypts one body, so the nonce need not vary. */
const NONCE = Buffer.alloc(12);
const TAG_BYTES = 16;
const PARCEL_MS = 10_000;
/** Has bulk strings, RESP's `$`, arrive as bytes. */
const AS_BYTES = { typeMapping: { ["$".charCodeAt(0)]: Buffer } };

export function newSecret(): string {
  return randomBytes(32).toString("base64");
}

export function deposit(client: RedisClientType, secret: string, body: Buffer): Promise<unknown> {
  const cipher = createCipheriv(CIPHER, Buffer.from(secret, "base64"), NONCE);
  const sealed = Buffer.concat([cipher.update(body), cipher.final(), cipher.getAuthTag()]);
  return client.set(parcelKey(secret), sealed, { expiration: { type: "PX", value: PARCEL_MS } });
}

/** Takes a parcel out of Redis. */
export function collect(client: RedisClientType, secret: string): Promise<Buffer | null> {
  return client.sendCommand<Buffer | null>(["GETDEL", parcelKey(secret)], AS_BYTES);
}

export function unseal(sealed: Buffer, secret: string): Buffer {
  const decipher = createDecipheriv(CIPHER, Buffer.from(secret, "base64"), NONCE);
  decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
  const body = decipher.update(sealed.subarray(0, -TAG_BYTES));
  decipher.final();
  return body;
}
