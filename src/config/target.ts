import { hash } from "node:crypto";
import { serverFault } from "../protocol/errors.ts";
import type { ServerSettings, Target } from "./settings.ts";
import { CALLER } from "./variables.ts";

/** Lower case only, since `Alice` and `alice` are one file on macOS and Windows. */
const PLAIN = /^[a-z0-9][a-z0-9._@+-]{0,79}$/;
/** Windows drops a name's last dot, and takes these names for devices. */
const MISLEADING = /\.\.|\.$|^(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)/;

/** What tells one server from another. Replicas compare its digest, so no member may be added for settings that 0.1.0 had. */
export function identityOf(target: ServerSettings["target"], replicaGroup?: string): object {
  if (replicaGroup !== undefined)
    return { replicaGroup, ...(target.kind === "url" && { callerIdentity: target.callerIdentity ?? null }) };
  if (target.kind !== "url") return target;
  const { url, headers, callerIdentity } = target;
  // A replica that still uses a shared login must not be handed a caller's own calls.
  return { kind: "url", url, headers, ...(callerIdentity && { callerIdentity }) };
}

/** Where a server is for one caller. Throws if its entry is broken. */
export function targetFor(target: ServerSettings["target"], caller: string): Target {
  if (target.kind === "broken")
    throw serverFault(target.server, "upstream_unavailable", `is not started: ${target.problem}`);
  if (target.kind === "in-process") return target;
  if (target.kind === "url")
    return { ...target, url: new URL(target.url), headers: filledFor(caller, target.headers) };
  const args = target.args.map((arg) => arg.replaceAll(CALLER, plainText(caller)));
  return { ...target, args, env: filledFor(caller, target.env) };
}

/** Headers or variables, with the caller's name in place of `${caller}`. */
export function filledFor(caller: string, texts: Readonly<Record<string, string>>): Record<string, string> {
  const name = plainText(caller);
  return Object.fromEntries(Object.entries(texts).map(([key, text]) => [key, text.replaceAll(CALLER, name)]));
}

/**
 * A caller's name as one harmless word. Escapes would not do: a server that decodes `%2F` climbs out
 * after all. No plain name has a `~`, so none can pose as another caller's digest.
 */
function plainText(caller: string): string {
  if (PLAIN.test(caller) && !MISLEADING.test(caller)) return caller;
  const words = caller.match(/[A-Za-z0-9@]+/g) ?? [];
  const hint = words
    .join("_")
    .slice(-47)
    .replace(/^[_@]+/, "");
  return `${hint || "caller"}~${hash("sha256", Buffer.from(caller, "utf16le")).slice(0, 32)}`;
}
