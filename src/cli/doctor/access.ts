/** `doctor --as`: what one caller gets, and by which rule. */

import { jwtCaller } from "../../auth/inbound/caller-names.ts";
import { ConfigError } from "../../config/error.ts";
import type { AccessRule, Settings } from "../../config/settings.ts";
import type { Caller } from "../../protocol/call.ts";
import { Rules } from "../../routing/access/rules.ts";
import type { AccessReport, ServerAccess, ServerReport } from "./findings.ts";

export interface CallerFlags {
  readonly as?: string;
  readonly claim?: readonly string[];
}

/** The caller that the flags describe. With claims it has a JWT, and a plain name is that JWT's subject. */
export function callerOf(
  { as, claim = [] }: CallerFlags,
  { auth, access = [] }: Settings,
): Caller | undefined {
  if (as === undefined && claim.length > 0) throw new ConfigError("--claim needs --as");
  if (as === undefined) return undefined;
  const claims = new Map<string, unknown[]>();
  for (const pair of claim) {
    const [, name, text] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
    if (name === undefined) throw new ConfigError("--claim must be name=value, such as groups=eng");
    // A flag has no types, so `true` and `42` are whatever the rules compare this claim with.
    const typed = access.map((rule) => rule.claims?.[name]).find((value) => String(value) === text);
    claims.set(name, [...(claims.get(name) ?? []), typed ?? text]);
  }
  const issuer = claims.size > 0 && !as.includes("#") ? auth.jwt?.issuer : undefined;
  return { name: issuer === undefined ? as : jwtCaller(issuer, as), claims: Object.fromEntries(claims) };
}

export function accessOf(
  caller: Caller,
  list: Settings["access"],
  servers: readonly ServerReport[],
): AccessReport {
  const rules = new Rules(list);
  const indexOf = (rule: AccessRule | undefined) => rule && list?.indexOf(rule);
  const accessTo = (server: ServerReport): ServerAccess => {
    const permit = rules.permitOf(caller, server.name);
    return {
      name: server.name,
      rules: permit?.rules.flatMap((rule) => indexOf(rule) ?? []) ?? [],
      content: indexOf(permit?.rules.find(({ tools }) => !tools)),
      tools: ("tools" in server ? server.tools : []).map(({ name, readOnly }) => ({
        name,
        rule: indexOf(permit?.ruleFor(name, readOnly)),
      })),
    };
  };
  return {
    caller: caller.name,
    claims: caller.claims,
    restricted: list !== undefined,
    servers: list ? servers.map(accessTo) : [],
  };
}
