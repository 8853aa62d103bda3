/** The rules under `access`, and what they add up to for one caller on one server. They only ever allow. */

import type { AccessRule } from "../../config/settings.ts";
import { type Caller, holderOf, senderOf } from "../../protocol/call.ts";
import { isRecord } from "../../protocol/json/bytes.ts";
import { BoundedMap } from "../../runtime/collections.ts";
import { matchesAny } from "../../runtime/glob.ts";

/** More kinds of caller than this cost only a second look at the rules. */
const KEPT = 20_000;
/** These claims are lists, written as one string with spaces (RFC 9068). */
const SPACED_CLAIMS = ["scope", "scp"];

/** What one caller may do on one server. Callers to whom the same rules apply share the object. */
export class Permit {
  static readonly EVERYTHING = new Permit([{ servers: ["*"], readOnly: false }]);

  /** Also events, and the methods of extensions that the bridge does not know. */
  readonly everything: boolean;
  /** Prompts, resources and skills, and completions for them. */
  readonly content: boolean;

  constructor(readonly rules: readonly AccessRule[]) {
    this.content = rules.some(({ tools }) => !tools);
    this.everything = rules.some(({ tools, readOnly }) => !tools && !readOnly);
  }

  /** The first rule that allows a tool, if the server does or does not mark that as read-only. */
  ruleFor(tool: string, markedReadOnly: boolean): AccessRule | undefined {
    return this.rules.find(
      ({ tools, readOnly }) => (markedReadOnly || !readOnly) && (!tools || matchesAny(tools, tool)),
    );
  }
}

/** The rules that name one kind of caller, and its permits by server, as far as they have been asked for. */
interface Rights {
  readonly rules: readonly AccessRule[];
  readonly permits: Map<string, Permit | undefined>;
}

/** A reload replaces the object. The rules are read once for each credential, and not for each call. */
export class Rules {
  readonly #byJwt = new WeakMap<Caller["claims"], Rights>();
  readonly #byName = new BoundedMap<string, Rights>(KEPT);
  readonly #byRules = new BoundedMap<string, Rights>(KEPT);

  /** Without a list, everybody may use everything. */
  constructor(readonly list: readonly AccessRule[] | undefined) {}

  /** Undefined if the server does not exist for the caller. */
  permitOf(caller: Caller, server: string): Permit | undefined {
    if (!this.list) return Permit.EVERYTHING;
    const { rules, permits } = this.#byJwt.get(caller.claims) ?? this.#rightsOf(caller, this.list);
    if (!permits.has(server)) {
      const own = rules.filter(({ servers }) => matchesAny(servers, server));
      permits.set(server, own.length > 0 ? new Permit(own) : undefined);
    }
    return permits.get(server);
  }

  #rightsOf(caller: Caller, list: readonly AccessRule[]): Rights {
    // A caller whom a header names is a new object with each request.
    const hasClaims = Object.keys(caller.claims).length > 0;
    const known = hasClaims ? undefined : this.#byName.get(nameOf(caller));
    if (known) return known;
    const applies = list.map((rule) => appliesTo(caller, rule));
    const key = applies.flatMap((yes, at) => (yes ? at : [])).join();
    const rights = this.#byRules.get(key) ?? {
      rules: list.filter((_, at) => applies[at]),
      permits: new Map(),
    };
    this.#byRules.set(key, rights);
    if (hasClaims) this.#byJwt.set(caller.claims, rights);
    else this.#byName.set(nameOf(caller), rights);
    return rights;
  }
}

function nameOf({ name, credential }: Caller): string {
  return credential ? senderOf(credential) : name;
}

function appliesTo(caller: Caller, { callers, claims = {} }: AccessRule): boolean {
  // Anybody can make up forwarded headers, so their digest counts only where a rule spells it out.
  if (callers && !matchesAny(callers, holderOf(caller)) && !callers.includes(nameOf(caller))) return false;
  return Object.entries(claims).every(([name, wanted]) => {
    const value = claimAt(caller.claims, name);
    const spaced = typeof value === "string" && SPACED_CLAIMS.includes(name);
    return (spaced ? value.split(" ") : [value].flat()).includes(wanted);
  });
}

/** A dot leads into a nested claim, unless it is part of a name, as in Auth0's `https://example.com/roles`. */
function claimAt(claims: unknown, path: string): unknown {
  if (!isRecord(claims)) return undefined;
  if (Object.hasOwn(claims, path)) return claims[path];
  for (let dot = path.indexOf("."); dot >= 0; dot = path.indexOf(".", dot + 1)) {
    const name = path.slice(0, dot);
    const found = Object.hasOwn(claims, name) ? claimAt(claims[name], path.slice(dot + 1)) : undefined;
    if (found !== undefined) return found;
  }
  return undefined;
}
