import { BridgeError } from "./errors.ts";
import { fromJson, type Json, toJson } from "./json.ts";
import { Scanner } from "./scanner.ts";

/** New values by key; undefined removes the key. */
export type Changes = Readonly<Record<string, Json | Fields | undefined>>;

type Member = Json | Fields;

const ENVELOPE_DEPTH = 3;
/** Up to this many keys, searching them is faster than hashing them. */
const FEW = 16;
const PLAIN = /^[ !#-[\]-~]*$/;

/**
 * A JSON object whose members stay the bytes that they arrived as. It is immutable: `with` splices
 * changes into a copy, and an object that nobody changed is written exactly as it was read.
 */
export class Fields {
  static readonly EMPTY = new Fields([], []);

  readonly #keys: readonly string[];
  readonly #members: readonly Member[];
  #index: Map<string, number> | undefined;
  #json: Json | undefined;

  private constructor(keys: readonly string[], members: readonly Member[], json?: Json) {
    this.#keys = keys;
    this.#members = members;
    this.#json = json;
  }

  /** Reads the object at the scanner's position. A strict scanner also refuses repeated keys. */
  static read(scanner: Scanner, levels = ENVELOPE_DEPTH): Fields {
    const start = scanner.at;
    const keys: string[] = [];
    const members: Member[] = [];
    let index: Map<string, number> | undefined;
    for (let more = scanner.enter(); more; more = scanner.nextMember()) {
      const key = scanner.key();
      // These are read in the same pass as their parent, so that a payload is scanned once.
      const envelope = levels > 1 && (key === "params" || key === "result" || key === "_meta");
      const member = envelope && scanner.atObject ? Fields.read(scanner, levels - 1) : scanner.value();
      if (keys.length === FEW) index ??= indexOf(keys);
      const at = index ? (index.get(key) ?? -1) : search(keys, key);
      if (at < 0) {
        index?.set(key, keys.length);
        keys.push(key);
        members.push(member);
      } else if (scanner.strict) {
        throw new BridgeError("invalid_request", `The key ${JSON.stringify(key.slice(0, 100))} is repeated`);
      } else {
        members[at] = member;
      }
    }
    return new Fields(keys, members, scanner.text.slice(start, scanner.at) as Json);
  }

  /** The members of an object, or undefined for any other value. */
  static parse(json: Json | undefined, strict = false): Fields | undefined {
    const scanner = new Scanner(json ?? "", strict);
    try {
      return scanner.atObject ? Fields.read(scanner) : undefined;
    } catch (error) {
      // A server's nested keys are first checked here.
      if (strict) throw error;
      return undefined;
    }
  }

  /** An object of the bridge's own making. Values are serialised; undefined ones are left out. */
  static of(values: Readonly<Record<string, unknown>>): Fields {
    const keys = Object.keys(values).filter((key) => values[key] !== undefined);
    const members = keys.map((key) => (values[key] instanceof Fields ? values[key] : toJson(values[key])));
    return new Fields(keys, members);
  }

  get json(): Json {
    if (this.#json === undefined) {
      let text = "";
      this.#members.forEach((member, at) => {
        const key = this.#keys[at] as string;
        text += `${at === 0 ? "{" : ","}${PLAIN.test(key) ? `"${key}"` : toJson(key)}:${jsonOf(member)}`;
      });
      this.#json = (text === "" ? "{}" : `${text}}`) as Json;
    }
    return this.#json;
  }

  get size(): number {
    return this.#keys.length;
  }

  keys(): readonly string[] {
    return this.#keys;
  }

  has(key: string): boolean {
    return this.#find(key) >= 0;
  }

  /** A member's bytes. */
  get(key: string): Json | undefined {
    const member = this.#member(key);
    return member === undefined ? undefined : jsonOf(member);
  }

  /** A member, if it is an object. */
  object(key: string): Fields | undefined {
    const member = this.#member(key);
    return typeof member === "string" ? Fields.parse(member) : member;
  }

  /** A member, if it is a string. */
  string(key: string): string | undefined {
    const member = this.#member(key);
    if (typeof member !== "string" || member[0] !== '"') return undefined;
    const inner = member.slice(1, -1);
    return PLAIN.test(inner) ? inner : (fromJson(member) as string | undefined);
  }

  /** A member, if it is a number. */
  number(key: string): number | undefined {
    const number = Number(this.#member(key));
    return Number.isNaN(number) ? undefined : number;
  }

  /** A member, built. */
  value(key: string): unknown {
    const json = this.get(key);
    return json && fromJson(json);
  }

  /** Throws if a key is this one in another case. Go's decoder would take it for this one, unchecked. */
  refuseLookalikes(key: string): void {
    const folded = key.toUpperCase();
    if (this.#keys.some((other) => other !== key && other.toLowerCase().toUpperCase() === folded)) {
      throw new BridgeError("invalid_request", `The key "${key}" is repeated in another case`);
    }
  }

  /** A copy with these members set or removed. Existing keys keep their place. */
  with(changes: Changes): Fields {
    let keys = this.#keys;
    let members: (Member | undefined)[] | undefined;
    let removed = false;
    for (const key in changes) {
      const member = changes[key];
      const at = this.#find(key);
      if (member === (at < 0 ? undefined : this.#members[at])) continue;
      members ??= this.#members.slice();
      removed ||= member === undefined;
      if (at >= 0) members[at] = member;
      else {
        if (keys === this.#keys) keys = keys.slice();
        (keys as string[]).push(key);
        members.push(member);
      }
    }
    if (!members) return this;
    const kept = members;
    if (removed) keys = keys.filter((_key, at) => kept[at] !== undefined);
    return new Fields(keys, removed ? kept.filter((member) => member !== undefined) : (kept as Member[]));
  }

  /** A copy with these members of `_meta` set or removed. An emptied `_meta` is dropped. */
  withMeta(changes: Changes): Fields {
    const before = this.meta;
    const after = before.with(changes);
    return after === before ? this : this.with({ _meta: after.size > 0 ? after : undefined });
  }

  get meta(): Fields {
    return this.object("_meta") ?? Fields.EMPTY;
  }

  #member(key: string): Member | undefined {
    const at = this.#find(key);
    return at < 0 ? undefined : this.#members[at];
  }

  #find(key: string): number {
    if (this.#keys.length <= FEW) return search(this.#keys, key);
    this.#index ??= indexOf(this.#keys);
    return this.#index.get(key) ?? -1;
  }
}

function jsonOf(member: Member): Json {
  return typeof member === "string" ? member : member.json;
}

// Lengths tell most keys apart, and cost no call.
function search(keys: readonly string[], key: string): number {
  for (let at = 0; at < keys.length; at++) {
    const other = keys[at] as string;
    if (other.length === key.length && other === key) return at;
  }
  return -1;
}

function indexOf(keys: readonly string[]): Map<string, number> {
  return new Map(keys.map((key, at) => [key, at]));
}
