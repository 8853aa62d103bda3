// A large body waits in Redis under a key, encrypted with a secret that only the pub/sub message carries.
import { randomBytes } from "node:crypto";
import type { RedisClientType } from "@keyv/redis";
import { NONCE_BYTES, seal, TAG_BYTES, unseal } from "../seal.ts";
import { parcelKey } from "./keys.ts";

/** Each secret encrypts one body, so the nonce need not vary. */
const NONCE = Buffer.alloc(NONCE_BYTES);
const PARCEL_MS = 10_000;
/** Has bulk strings, RESP's `$`, arrive as bytes. */
const AS_BYTES = { typeMapping: { ["$".charCodeAt(0)]: Buffer } };

export function newSecret(): string {
  return randomBytes(32).toString("base64");
}

export function deposit(client: RedisClientType, secret: string, body: Buffer): Promise<unknown> {
  const sealed = Buffer.concat(seal(Buffer.from(secret, "base64"), NONCE, body));
  return client.set(parcelKey(secret), sealed, { expiration: { type: "PX", value: PARCEL_MS } });
}

/** Takes a parcel out of Redis. */
export function collect(client: RedisClientType, secret: string): Promise<Buffer | null> {
  return client.sendCommand<Buffer | null>(["GETDEL", parcelKey(secret)], AS_BYTES);
}

export function unwrap(parcel: Buffer, secret: string): Buffer {
  const key = Buffer.from(secret, "base64");
  return unseal(key, NONCE, parcel.subarray(0, -TAG_BYTES), parcel.subarray(-TAG_BYTES));
}
