/** Authenticated encryption for what must not lie in Redis in the clear. */
import { createCipheriv, createDecipheriv, hash, randomBytes, scrypt } from "node:crypto";
import { promisify } from "node:util";

const CIPHER = "aes-256-gcm";
const TEXT_FORMAT = "v1";
export const NONCE_BYTES = 12;
export const TAG_BYTES = 16;

export function seal(key: Buffer, nonce: Buffer, plain: Buffer): [ciphertext: Buffer, tag: Buffer] {
  const cipher = createCipheriv(CIPHER, key, nonce);
  const ciphertext = cipher.update(plain);
  cipher.final();
  return [ciphertext, cipher.getAuthTag()];
}

/** Throws unless this key and nonce sealed it. */
export function unseal(key: Buffer, nonce: Buffer, ciphertext: Buffer, tag: Buffer): Buffer {
  const decipher = createDecipheriv(CIPHER, key, nonce, { authTagLength: TAG_BYTES }).setAuthTag(tag);
  const plain = decipher.update(ciphertext);
  decipher.final();
  return plain;
}

/** The key for a setting that may be a passphrase. What is sealed for one `purpose` opens for no other. */
export function keyFromPassphrase(passphrase: string, purpose: string): Promise<Buffer> {
  return promisify<string, string, number, Buffer>(scrypt)(passphrase, purpose, 32);
}

/** The key that a random secret stands for, such as a handle. */
export function keyFrom(secret: string): Buffer {
  // The prefix sets it apart from the digest by which a store names the same secret.
  return hash("sha256", `sealing key ${secret}`, "buffer");
}

/** Gives `v1.<nonce>.<ciphertext>.<tag>`. */
export function sealText(text: string, key: Buffer): string {
  const nonce = randomBytes(NONCE_BYTES);
  const parts = [nonce, ...seal(key, nonce, Buffer.from(text))];
  return [TEXT_FORMAT, ...parts.map((part) => part.toString("base64url"))].join(".");
}

/** Whether `unsealText` of this release knows the format. */
export function isSealedText(sealed: string): boolean {
  return sealed.startsWith(`${TEXT_FORMAT}.`);
}

/** Undefined unless `sealText` made it with this key. */
export function unsealText(sealed: string | undefined, key: Buffer): string | undefined {
  if (sealed === undefined || !isSealedText(sealed)) return undefined;
  const [, nonce = "", ciphertext = "", tag = ""] = sealed.split(".");
  const bytes = (part: string) => Buffer.from(part, "base64url");
  try {
    return unseal(key, bytes(nonce), bytes(ciphertext), bytes(tag)).toString();
  } catch {
    return undefined;
  }
}
