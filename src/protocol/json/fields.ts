import { BridgeError } from "../errors.ts";
import { fromJson, isPlain, type Json, LARGE_BYTES, lengthOf, quoted, toJson } from "./bytes.ts";
import { Scanner } from "./scanner.ts";
import type { Span, Stretch } from "./span.ts";

/** New values by key; undefined removes the key. */
export type Changes = Readonly<Record<string, Json | Fields | undefined>>;

type Value = Json | Span | Fields;

/**
 * Members are chained from the last to the first, so that a changed copy shares all that precedes the
 * change.
 */
interface Member {
  readonly before: Member | undefined;
  readonly key: string;
  readonly value: Value;
  /** Where it ends in the source, if it and all before it are as they were read. Otherwise 0. */
  readonly end: number;
  readonly count: number;
}

const ENVELOPE_DEPTH = 3;
/** Up to this many keys, searching them is faster than hashing them. */
const FEW = 16;

/**
 * A JSON object whose members stay the bytes that they arrived as. It is immutable: `with` splices
 * changes into a copy, and an object that nobody changed is written exactly as it was read.
 */
export class Fields {
  static readonly EMPTY = new Fields(undefined, "");

  readonly #last: Member | undefined;
  readonly #source: Stretch;
  #json: Json | undefined;
  #stretches: readonly Stretch[] | undefined;
  #index: Map<string, Member> | undefined;

  private constructor(last: Member | undefined, source: Stretch) {
    this.#last = last;
    this.#source = source;
  }

  /** Reads the object at the scanner's position. A strict scanner also refuses repeated keys. */
  static read(scanner: Scanner, levels = ENVELOPE_DEPTH): Fields {
    const start = scanner.at;
    let last: Member | undefined;
    for (let more = scanner.enter(); more; more = scanner.nextMember()) {
      const key = scanner.key();
      // These are read in the same pass as their parent, so that a payload is scanned once.
      const envelope = levels > 1 && (key === "params" || key === "result" || key === "_meta");
      const value = envelope && scanner.atObject ? Fields.read(scanner, levels - 1) : scanner.stretch();
      last = chain(last, key, value, scanner.at - start);
    }
    const source = scanner.text.slice(start, scanner.at);
    const fields = new Fields(last, source);
    if (typeof source === "string") fields.#json = source as Json;
    else fields.#stretches = [source];
    if (scanner.strict) fields.#refuseRepeats();
    return fields;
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
    let last: Member | undefined;
    for (const key in values) {
      const value = values[key];
      if (value !== undefined) last = chain(last, key, value instanceof Fields ? value : toJson(value), 0);
    }
    return new Fields(last, "");
  }

  get json(): Json {
    this.#json ??= this.stretches.reduce<string>((json, stretch) => json + stretch, "") as Json;
    return this.#json;
  }

  /** The length of `json`, which this does not build. */
  get byteLength(): number {
    return this.#json?.length ?? lengthOf(this.stretches);
  }

  /** The same bytes, with each long stretch apart and as it was read, so that writing it copies nothing first. */
  get stretches(): readonly Stretch[] {
    if (this.#stretches) return this.#stretches;
    if (this.#json === this.#source) return [this.#source];
    const reversed: Stretch[] = ["}"];
    let member = this.#last;
    for (; member?.end === 0; member = member.before) {
      const { value } = member;
      if (value instanceof Fields) value.stretches.reduceRight(prepend, reversed);
      else prepend(reversed, value);
      prepend(reversed, `${member.before ? "," : ""}${quoted(member.key)}:`);
    }
    this.#stretches = prepend(reversed, member ? this.#source.slice(0, member.end) : "{").reverse();
    return this.#stretches;
  }

  get size(): number {
    return this.#last?.count ?? 0;
  }

  keys(): string[] {
    return [...new Set(membersAfter(undefined, this.#last).map(({ key }) => key))];
  }

  has(key: string): boolean {
    return this.#find(key) !== undefined;
  }

  /** A member's bytes. */
  get(key: string): Json | undefined {
    const member = this.#find(key);
    return member && jsonOf(member.value);
  }

  /** A member, if it is an object. */
  object(key: string): Fields | undefined {
    const value = this.#find(key)?.value;
    return value === undefined || value instanceof Fields ? value : Fields.parse(jsonOf(value));
  }

  /** A member, if it is a string. */
  string(key: string): string | undefined {
    const value = this.get(key);
    if (value?.[0] !== '"') return undefined;
    const inner = value.slice(1, -1);
    return isPlain(inner) ? inner : (fromJson(value) as string | undefined);
  }

  /** A member, if it is a number. */
  number(key: string): number | undefined {
    const number = Number(this.#find(key)?.value);
    return Number.isNaN(number) ? undefined : number;
  }

  /** The strings in a member that is an array, without repeats. */
  strings(key: string): string[] {
    const items = this.value(key);
    return Array.isArray(items) ? [...new Set(items.filter((item) => typeof item === "string"))] : [];
  }

  /** A member, built. */
  value(key: string): unknown {
    const json = this.get(key);
    return json && fromJson(json);
  }

  /** Throws if a key is this one in another case. Go's decoder would take it for this one, unchecked. */
  refuseLookalikes(key: string): void {
    for (let member = this.#last; member; member = member.before) {
      if (member.key.length !== key.length || member.key === key) continue;
      if (member.key.toLowerCase().toUpperCase() !== key.toUpperCase()) continue;
      throw new BridgeError("invalid_request", `The key "${key}" is repeated in another case`);
    }
  }

  /** A copy with these few members set or removed. Existing keys keep their place. */
  with(changes: Changes): Fields {
    let last = this.#last;
    for (const key in changes) last = changed(last, key, changes[key]);
    return last === this.#last ? this : new Fields(last, this.#source);
  }

  /** A copy with each member as `change` returns it, in one pass. Undefined removes it. */
  map(change: (value: Json, key: string) => Json | undefined): Fields {
    let last: Member | undefined;
    let same = true;
    for (const member of membersAfter(undefined, this.#last)) {
      const before = jsonOf(member.value);
      const after = change(before, member.key);
      same &&= after === before;
      if (same) last = member;
      else if (after !== undefined) last = chain(last, member.key, after, 0);
    }
    return same ? this : new Fields(last, this.#source);
  }

  /** A copy with these members of `_meta` set or removed. An emptied `_meta` is dropped. */
  withMeta(changes: Changes): Fields {
    const before = this.meta;
    const after = before.with(changes);
    if (after === before) return this;
    return new Fields(changed(this.#last, "_meta", after.size > 0 ? after : undefined), this.#source);
  }

  get meta(): Fields {
    return this.object("_meta") ?? Fields.EMPTY;
  }

  /** Of a repeated key the last one counts, as for `JSON.parse`. */
  #find(key: string): Member | undefined {
    if (this.size <= FEW) return search(this.#last, key);
    this.#index ??= new Map(membersAfter(undefined, this.#last).map((member) => [member.key, member]));
    return this.#index.get(key);
  }

  #refuseRepeats(): void {
    for (let member = this.#last; member; member = member.before) {
      if (this.#find(member.key) === member) continue;
      throw new BridgeError(
        "invalid_request",
        `The key ${JSON.stringify(member.key.slice(0, 100))} is repeated`,
      );
    }
  }
}

function chain(before: Member | undefined, key: string, value: Value, end: number): Member {
  return { before, key, value, end, count: (before?.count ?? 0) + 1 };
}

function changed(
  last: Member | undefined,
  key: string,
  value: Json | Fields | undefined,
): Member | undefined {
  const found = search(last, key);
  if (value === found?.value) return last;
  let first = found;
  for (let other = found; other; other = search(other.before, key)) first = other;
  let rebuilt = first ? first.before : last;
  if (value !== undefined) rebuilt = chain(rebuilt, key, value, 0);
  if (!first || first === last) return rebuilt;
  for (const later of membersAfter(first, last)) {
    if (later.key !== key) rebuilt = chain(rebuilt, later.key, later.value, 0);
  }
  return rebuilt;
}

/** In their order. */
function membersAfter(first: Member | undefined, last: Member | undefined): Member[] {
  const members = new Array<Member>((last?.count ?? 0) - (first?.count ?? 0));
  for (let member = last, at = members.length; member && at > 0; member = member.before)
    members[--at] = member;
  return members;
}

function search(last: Member | undefined, key: string): Member | undefined {
  let member = last;
  while (member && member.key !== key) member = member.before;
  return member;
}

function jsonOf(value: Value): Json {
  if (typeof value === "string") return value;
  return value instanceof Fields ? value.json : (value.toString() as Json);
}

/** Adds to stretches that are listed from the last to the first. Short neighbours are joined. */
function prepend(reversed: Stretch[], stretch: Stretch): Stretch[] {
  const next = reversed[reversed.length - 1] as Stretch;
  if (stretch.length >= LARGE_BYTES || next.length >= LARGE_BYTES) reversed.push(stretch);
  else reversed[reversed.length - 1] = `${stretch}${next}`;
  return reversed;
}
