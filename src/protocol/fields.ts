import { BridgeError } from "./errors.ts";
import { decode, fromJson, type Json, toJson } from "./json.ts";
import { Scanner } from "./scanner.ts";

/** New values by key; undefined removes the key. */
export type Changes = Readonly<Record<string, Json | Fields | undefined>>;

/** The members that are read in the same pass as their parent, so that a payload is scanned once. */
const ENVELOPE_KEYS = new Set(["params", "result", "_meta"]);
const ENVELOPE_DEPTH = 3;
const PLAIN_KEY = /^[ !#-[\]-~]*$/;

/**
 * A JSON object whose members stay the bytes that they arrived as. It is immutable: `with` splices
 * changes into a copy, and an object that nobody changed is written exactly as it was read.
 */
export class Fields {
  static readonly EMPTY = new Fields(new Map());

  /** Keyed by the canonical bytes between the key's quotes. */
  readonly #members: ReadonlyMap<string, Json | Fields>;
  #json: Json | undefined;

  private constructor(members: ReadonlyMap<string, Json | Fields>, json?: Json) {
    this.#members = members;
    this.#json = json;
  }

  /** Reads the object at the scanner's position. A strict scanner also refuses repeated keys. */
  static read(scanner: Scanner, levels = ENVELOPE_DEPTH): Fields {
    const start = scanner.at;
    const members = new Map<string, Json | Fields>();
    for (let more = scanner.enter(); more; more = scanner.nextMember()) {
      let key = scanner.key();
      if (key.includes("\\")) key = keyBytes(keyText(key));
      const nested = levels > 1 && ENVELOPE_KEYS.has(key) && scanner.atObject;
      const size = members.size;
      members.set(key, nested ? Fields.read(scanner, levels - 1) : scanner.value());
      if (members.size === size && scanner.strict) {
        throw new BridgeError("invalid_request", `The key "${decode(key.slice(0, 100))}" is repeated`);
      }
    }
    return new Fields(members, scanner.text.slice(start, scanner.at) as Json);
  }

  /** The members of an object, or undefined for any other value. */
  static parse(json: Json | undefined, strict = false): Fields | undefined {
    const scanner = new Scanner(json ?? "", strict);
    return scanner.atObject ? Fields.read(scanner) : undefined;
  }

  /** An object of the bridge's own making. Values are serialised; undefined ones are left out. */
  static of(values: Readonly<Record<string, unknown>>): Fields {
    const members = new Map<string, Json | Fields>();
    for (const [key, value] of Object.entries(values)) {
      if (value !== undefined) members.set(keyBytes(key), value instanceof Fields ? value : toJson(value));
    }
    return new Fields(members);
  }

  get json(): Json {
    if (this.#json === undefined) {
      let text = "";
      for (const [key, value] of this.#members) text += `${text === "" ? "{" : ","}"${key}":${jsonOf(value)}`;
      this.#json = (text === "" ? "{}" : `${text}}`) as Json;
    }
    return this.#json;
  }

  get size(): number {
    return this.#members.size;
  }

  keys(): string[] {
    return Array.from(this.#members.keys(), keyText);
  }

  has(key: string): boolean {
    return this.#member(key) !== undefined;
  }

  /** A member's bytes. */
  get(key: string): Json | undefined {
    const member = this.#member(key);
    return member && jsonOf(member);
  }

  /** A member, if it is an object. */
  object(key: string): Fields | undefined {
    const member = this.#member(key);
    return typeof member === "string" ? Fields.parse(member) : member;
  }

  /** A member, if it is a string. */
  string(key: string): string | undefined {
    const member = this.#member(key);
    return typeof member === "string" && member.startsWith('"') ? keyText(member.slice(1, -1)) : undefined;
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

  /** A copy with these members set or removed. Existing keys keep their place. */
  with(changes: Changes): Fields {
    let members: Map<string, Json | Fields> | undefined;
    for (const name in changes) {
      const key = keyBytes(name);
      const value = changes[name];
      if (value === this.#members.get(key)) continue;
      members ??= this.#copy();
      if (value === undefined) members.delete(key);
      else members.set(key, value);
    }
    return members ? new Fields(members) : this;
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

  #member(key: string): Json | Fields | undefined {
    return this.#members.get(keyBytes(key));
  }

  // A loop is several times as fast as `new Map(map)` on Node 20.
  #copy(): Map<string, Json | Fields> {
    const copy = new Map<string, Json | Fields>();
    for (const [key, value] of this.#members) copy.set(key, value);
    return copy;
  }
}

function jsonOf(value: Json | Fields): Json {
  return typeof value === "string" ? value : value.json;
}

function keyBytes(text: string): string {
  return PLAIN_KEY.test(text) ? text : toJson(text).slice(1, -1);
}

function keyText(bytes: string): string {
  return PLAIN_KEY.test(bytes) ? bytes : (fromJson(`"${bytes}"` as Json) as string);
}
