/** Reads what a person types by the JSON Schema of a tool's arguments, or of a form's fields. */

import { unescape as percentDecoded } from "node:querystring";
import { nearest } from "../../config/spelling.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { encode, fromJson, type Json, jsonArray, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";

/** A schema may refer to itself, so only this many of its alternatives and references are looked at. */
const MAX_FORMS = 100;

export interface Property {
  readonly name: string;
  readonly schema: Fields;
  readonly required: boolean;
  /** The JSON types that it may have. Empty if the schema does not say. */
  readonly types: readonly string[];
  /** The same for its items, if it is an array. */
  readonly itemTypes: readonly string[];
}

export function propertiesOf(root: Fields): Property[] {
  const properties = root.object("properties") ?? Fields.EMPTY;
  const required = root.strings("required");
  return [...new Set([...properties.keys(), ...required])].map((name) => {
    const schema = properties.object(name) ?? Fields.EMPTY;
    const forms = formsOf([schema], root);
    const items = formsOf(
      forms.flatMap((form) => form.object("items") ?? []),
      root,
    );
    return {
      name,
      schema,
      required: required.includes(name),
      types: typesIn(forms),
      itemTypes: typesIn(items),
    };
  });
}

export function objectsIn(array: Json | undefined): Fields[] {
  return (elementsOf(array) ?? []).flatMap((element) => Fields.parse(element) ?? []);
}

/** Typed JSON as its own bytes, so that no number is rounded. Undefined if it is no JSON. */
export function jsonIn(text: string): Json | undefined {
  const json = encode(text) as Json;
  return fromJson(json) === undefined ? undefined : (json.replace(/[\r\n]/g, " ").trim() as Json);
}

/** The value that text stands for. Undefined if it can have none of these types. */
export function typedValue(text: string, types: readonly string[]): Json | undefined {
  const json = jsonIn(text);
  if (json && !json.startsWith('"') && hasType(json, types)) return json;
  return hasType(toJson(text), types) ? toJson(text) : undefined;
}

export function hasType(json: Json, types: readonly string[]): boolean {
  const value = fromJson(json);
  return (
    types.length === 0 ||
    types.includes(typeOf(value)) ||
    (types.includes("integer") && Number.isInteger(value))
  );
}

/** The arguments of a call: those of `--args`, and over them each `key=value`. It throws if one is wrong or missing. */
export function argumentsFor(
  tool: Fields,
  given: Fields,
  pairs: ReadonlyMap<string, readonly string[]>,
): Fields {
  const schema = tool.object("inputSchema") ?? Fields.EMPTY;
  const properties = propertiesOf(schema);
  const names = properties.map(({ name }) => name);
  const fault = (problem: string) => {
    const usage = [tool.string("name"), ...properties.map(usageOf)].join(" ");
    return new BridgeError("invalid_params", `${problem}\nUsage: mcp-bridge call ${usage}`);
  };

  let args = given;
  for (const [name, texts] of pairs) {
    const property = properties.find((property) => property.name === name);
    const meant = property
      ? undefined
      : nearest(
          name,
          names.filter((other) => !pairs.has(other)),
        );
    if (!property && (meant || schema.get("additionalProperties") === "false"))
      throw fault(`The tool has no argument "${name}".${suggestion(meant)}`);
    const { types = [], itemTypes = [] } = property ?? {};
    const [text = "", ...more] = texts;
    const value =
      (more.length === 0 && typedValue(text, types)) ||
      (types.includes("array") && arrayOf(texts, itemTypes));
    if (!value && more.length > 0 && !types.includes("array"))
      throw fault(`"${name}" is given more than once.`);
    if (!value) throw fault(`"${name}" must be of the type ${typeName({ types, itemTypes })}.`);
    args = args.with({ [name]: value });
  }
  const missing = properties.filter(({ name, required }) => required && !args.has(name));
  if (missing.length > 0)
    throw fault(`The tool needs ${missing.map(({ name }) => `"${name}"`).join(" and ")}.`);
  return args;
}

export function suggestion(meant: string | undefined): string {
  return meant === undefined ? "" : ` Did you mean "${meant}"?`;
}

/** `a=<number>`, in brackets if it may be left out. */
export function usageOf(property: Property): string {
  const usage = `${property.name}=<${typeName(property)}>`;
  return property.required ? usage : `[${usage}]`;
}

export function typeName({ types, itemTypes }: Pick<Property, "types" | "itemTypes">): string {
  const named = types.map((type) => (type === "array" && itemTypes.length === 1 ? `${itemTypes}[]` : type));
  return named.join("|") || "any";
}

function arrayOf(texts: readonly string[], types: readonly string[]): Json | undefined {
  const items = texts.flatMap((text) => typedValue(text, types) ?? []);
  return items.length === texts.length ? jsonArray(items) : undefined;
}

/** These schemas, their alternatives, and what they refer to. */
function formsOf(schemas: readonly Fields[], root: Fields): Fields[] {
  const forms = [...schemas];
  for (const form of forms) {
    if (forms.length > MAX_FORMS) break;
    const target = referredTo(form.string("$ref"), root);
    if (target) forms.push(target);
    for (const key of ["anyOf", "oneOf", "allOf"])
      forms.push(...objectsIn(form.get(key)).slice(0, MAX_FORMS));
  }
  return forms;
}

/** Follows a JSON Pointer, such as `#/properties/a/anyOf/0`. An anchor or another document leads nowhere. */
function referredTo(reference: string | undefined, root: Fields): Fields | undefined {
  const [start, ...steps] = percentDecoded(reference ?? "").split("/");
  if (start !== "#") return undefined;
  const found = steps.reduce<Json | undefined>((parent, step) => {
    const key = step.replaceAll("~1", "/").replaceAll("~0", "~");
    return Fields.parse(parent)?.get(key) ?? elementsOf(parent)?.[Number(key)];
  }, root.json);
  return Fields.parse(found);
}

function typesIn(forms: readonly Fields[]): string[] {
  const types = forms.flatMap((form) => {
    if (form.has("type")) return form.string("type") ?? form.strings("type");
    return (elementsOf(form.get("enum")) ?? [form.get("const")]).flatMap((json) =>
      json ? typeOf(fromJson(json)) : [],
    );
  });
  return [...new Set(types)];
}

function typeOf(value: unknown): string {
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : typeof value;
}
