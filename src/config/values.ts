/** The kinds of value that the schema is made of. Valibot's own messages quote values, so none is used. */

import * as v from "valibot";
import { isRecord } from "../protocol/json/bytes.ts";
import type { Blame } from "./error.ts";
import { nearest } from "./spelling.ts";

/** A longer delay makes `setTimeout` fire at once. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

const TYPES: Readonly<Record<string, string>> = {
  string: "must be a string",
  boolean: "must be true or false",
  array: "must be a list in [ ]",
};

/** The value in its checked form, or the error for its first fault. */
export function validate<S extends v.GenericSchema>(
  schema: S,
  value: unknown,
  blame: Blame,
): v.InferOutput<S> {
  const message = (issue: v.BaseIssue<unknown>) => TYPES[issue.type] ?? `must be ${issue.expected}`;
  const result = v.safeParse(schema, value, { abortEarly: true, message });
  if (result.success) return result.output;
  const [issue] = result.issues;
  // A malformed name may be a whole header, value and all.
  const steps = issue.path?.filter((step) => step.origin === "value" || issue.kind === "schema") ?? [];
  const path = steps.map(({ key }) => (typeof key === "number" ? key : String(key)));
  throw blame(path, issue.message);
}

/** A key that may be left out, with the text that editors show for it. */
export function key<S extends v.GenericSchema, const D extends v.Default<S, undefined> = undefined>(
  description: string,
  schema: S,
  fallback?: D,
) {
  return v.pipe(v.optional(schema, fallback as D), v.description(description));
}

// To valibot, a list is an object too.
const braces = v.pipe(v.unknown(), v.check(isRecord, "must be an object in { }"));

/** An object of ours, in which every key must be known. */
export function section<const E extends v.ObjectEntries>(entries: E) {
  const keys = Object.keys(entries);
  const object = v.strictObject(entries, ({ expected, input }) => {
    if (expected !== "never") return "is missing";
    const meant = nearest(String(input), keys);
    return `is not a setting; ${meant ? `did you mean "${meant}"?` : `use one of ${keys.join(", ")}`}`;
  });
  return v.pipe(braces, object);
}

/** Valibot would drop these keys without a word, and with a lone token all authentication. */
const UNNAMEABLE = ["__proto__", "constructor", "prototype"];

export function dictionary<K extends v.GenericSchema<string>, S extends v.GenericSchema>(name: K, value: S) {
  const nameable = (input: unknown) => !UNNAMEABLE.some((key) => Object.hasOwn(Object(input), key));
  const problem = `must not hold the names ${UNNAMEABLE.join(", ")}`;
  return v.pipe(braces, v.check(nameable, problem), v.record(name, value));
}

export function choice<const T extends readonly string[]>(options: T) {
  return v.picklist(options, `must be one of ${options.join(", ")}`);
}

export function integer(min: number, max: number, unit = "a whole number") {
  const problem = `must be ${unit} from ${min} to ${max}`;
  return v.pipe(v.number(problem), v.integer(problem), v.minValue(min, problem), v.maxValue(max, problem));
}

export const count = integer(1, 2 ** 31 - 1);

export function milliseconds(min: number) {
  return integer(min, MAX_TIMEOUT_MS, "a number of milliseconds");
}

export function matching(test: (text: string) => boolean, problem: string) {
  return v.pipe(v.string(problem), v.check(test, problem));
}

/** A string that `parse` turns into something else, or into undefined if it is wrong. */
export function parsed<T>(parse: (text: string) => T | undefined, problem: string) {
  return v.pipe(
    matching((text) => parse(text) !== undefined, problem),
    v.transform((text) => parse(text) as T),
  );
}

export function url(...schemes: string[]) {
  const starts = schemes.map((scheme) => `${scheme}://`);
  return matching(
    (text) => starts.some((start) => URL.parse(text)?.href.startsWith(start)),
    `must be a URL that starts with ${starts.join(" or ")}`,
  );
}

export const httpUrl = url("http", "https");

export const text = v.pipe(
  v.string(),
  v.nonEmpty("must not be empty"),
  v.excludes("\0", "must not hold a NUL character"),
);

/** Text for a child or a header, which people also write without quotes. */
export const scalar = v.pipe(
  v.union([v.string(), v.number(), v.boolean()], "must be a string"),
  v.transform((value) => String(value)),
  v.excludes("\0", "must not hold a NUL character"),
);
