import { readFileSync } from "node:fs";
import type { ConfigError } from "./error.ts";

/** A file's text. `fail` is given the reason why there is none. */
export function readText(path: string, fail: (reason: string) => ConfigError): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "ERR_ENCODING_INVALID_ENCODED_DATA") throw fail("is not UTF-8; save it as UTF-8");
    throw fail(code === "ENOENT" ? "does not exist" : `cannot be read (${code})`);
  }
}
