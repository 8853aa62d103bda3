// Reads `WWW-Authenticate` (RFC 9110, section 11.6.1). The SDK's reader sees only the first challenge, and takes
// `scope=` for the scope wherever it stands, even inside an error's description.

import type { Demand } from "../storage/grants.ts";

/** A word, with any comma before it, and its quoted or bare value if it is a parameter. */
const PART = /(,)?\s*([^\s,="]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?/g;

/** What the Bearer challenge in a header asks for. */
export function demandOf(header = ""): Demand {
  const parameters = new Map<string, string>();
  let scheme = "";
  for (const [, comma, word = "", quoted, bare] of `,${header}`.replace(/\s+/g, " ").matchAll(PART)) {
    const name = word.toLowerCase();
    const value = quoted?.replace(/\\(.)/g, "$1") ?? bare;
    if (value === undefined && comma) scheme = name;
    else if (value && scheme === "bearer" && !parameters.has(name)) parameters.set(name, value);
  }
  return {
    scope: parameters.get("scope"),
    resourceMetadata: URL.parse(parameters.get("resource_metadata") ?? "")?.href,
  };
}
