/**
 * Tool schemas for a legacy client, which rejects a whole list for one schema that it cannot take. It
 * demands an object at the root and for each property, and the official SDK compiles every output
 * schema with a draft-07 validator.
 */

import { unescape as percentDecoded } from "node:querystring";
import { type Json, jsonArray, toJson } from "../json/bytes.ts";
import { Fields } from "../json/fields.ts";
import { elementsOf } from "../json/scanner.ts";

/** The key that the official SDK wraps with, too. */
const WRAPPER = "result";
const OBJECT = toJson("object");
const BOOLEAN_SCHEMAS = new Map([
  ["true", toJson({})],
  ["false", toJson({ not: {} })],
]);
const HOLDS_SCHEMAS =
  /^(?:(?:all|any|one)Of|not|if|then|else|items|prefixItems|contains|propertyNames|contentSchema|(?:additional|unevaluated)(?:Items|Properties))$/;
const NAMES_SCHEMAS = /^(?:properties|patternProperties|\$defs|definitions|dependentSchemas|dependencies)$/;
const TYPES = "object|array|string|number|integer|boolean|null";
/** How the value of a keyword must begin. Older drafts and hand-written schemas often have another. */
const VALUE_STARTS = Object.entries({
  type: `"(?:${TYPES})"|\\[(?:\\s*"(?:${TYPES})"\\s*,?)+\\s*\\]`,
  "required|(?:all|any|one)Of": "\\[",
  enum: "\\[\\s*[^\\s\\]]",
  "properties|patternProperties|dependencies": "\\{",
  items: "[{[tf]",
  "additional(?:Items|Properties)|not|if|then|else|contains|propertyNames": "[{tf]",
  "\\$id": '"(?!#?")',
  "format|pattern": '"',
  "uniqueItems|nullable": "[tf]",
  "(?:m|exclusiveM)(?:in|ax)imum|(?:min|max)(?:Length|Items|Properties)|multipleOf": "[-\\d]",
});
const RULES = VALUE_STARTS.map(([keywords, start]) => ({
  keywords: new RegExp(`^(?:${keywords})$`),
  start: new RegExp(`^(?:${start})`),
}));
/** A schema without any of these needs no walk. */
const NEEDS_WALK = new RegExp(
  [
    '"(?:\\$ref|\\$dynamicRef|prefixItems|minContains|pattern|patternProperties|nullable)"|"id"\\s*:\\s*"|[:,[]\\s*null',
    ...VALUE_STARTS.map(([keywords, start]) => `"(?:${keywords})"\\s*:\\s*(?!\\s|${start})`),
  ].join("|"),
);
/** Each level scans its part again, so this bounds the work as well as the stack. */
const MAX_DEPTH = 64;

interface OutputSchema {
  readonly schema: Json;
  /** The tool's `structuredContent` must be wrapped to match. */
  readonly wrapped: boolean;
}

/** What a walk over one schema has found. Places are JSON Pointers, and anchors their bare names. */
interface Walk {
  /** Where the schema's root will be. */
  readonly root: string;
  readonly places: Set<string>;
  readonly references: string[];
  usable: boolean;
}

export function wrapValue(value: Json): Json {
  return `{"${WRAPPER}":${value}}` as Json;
}

export function legacyInputSchema(json: Json | undefined): Json {
  const schema = Fields.parse(json) ?? Fields.EMPTY;
  const properties = schema.object("properties");
  const spelled = properties?.map((value) => BOOLEAN_SCHEMAS.get(value) ?? value);
  const typed = schema.string("type") === "object" ? schema : schema.with({ type: OBJECT });
  return (spelled === properties ? typed : typed.with({ properties: spelled })).json;
}

/** Undefined for one that the client could not compile or would misjudge: the tool works without it. */
export function legacyOutputSchema(json: Json | undefined): OutputSchema | undefined {
  const natural = Fields.parse(json);
  if (!natural || !hasSoundRoot(natural)) return undefined;
  const wrapped = natural.string("type") !== "object";
  // Pointers in a schema with an id of its own stay relative to it.
  const root = wrapped && !isResource(natural) ? `/properties/${WRAPPER}` : "";
  const schema = NEEDS_WALK.test(natural.json) ? walked(natural.json, root) : natural.json;
  if (schema === undefined) return undefined;
  if (!wrapped) return { schema: legacyInputSchema(schema), wrapped };
  const wrapper = Fields.EMPTY.with({
    $schema: natural.get("$schema"),
    type: OBJECT,
    properties: wrapValue(Fields.parse(schema)?.with({ $schema: undefined }).json ?? schema),
    required: toJson([WRAPPER]),
  });
  return { schema: wrapper.json, wrapped };
}

/** The client checks this much of a schema before it compiles that. */
function hasSoundRoot(schema: Fields): boolean {
  const properties = schema.object("properties") ?? Fields.EMPTY;
  return (
    (elementsOf(schema.get("required")) ?? []).every((name) => name.startsWith('"')) &&
    properties.keys().every((name) => /^[{tf]/.test(properties.get(name) ?? ""))
  );
}

function walked(json: Json, root: string): Json | undefined {
  const walk: Walk = { root, places: new Set(), references: [], usable: true };
  const schema = visit(json, "", 0, walk);
  return walk.usable && walk.references.every((target) => walk.places.has(target)) ? schema : undefined;
}

function visit(json: Json, place: string, depth: number, walk: Walk): Json {
  if (depth > MAX_DEPTH || json === "null") walk.usable = false;
  if (!walk.usable) return json;
  walk.places.add(place);
  const below = (child: Json, step: string) => visit(child, `${place}/${step}`, depth + 1, walk);
  const list = elementsOf(json);
  if (list) {
    const items = list.map((item, index) => below(item, String(index)));
    return items.every((item, index) => item === list[index]) ? json : jsonArray(items);
  }
  const schema = Fields.parse(json);
  if (!schema) return json;
  if (defeatsValidator(schema)) walk.usable = false;
  if (depth > 0) noteAnchors(schema, walk);
  const changed = schema.map((value, keyword) => {
    if (keyword === "$ref" || keyword === "$dynamicRef") return moved(schema.string(keyword), walk) ?? value;
    if (HOLDS_SCHEMAS.test(keyword)) return below(value, keyword);
    const named = NAMES_SCHEMAS.test(keyword) && Fields.parse(value);
    return named ? named.map((child, name) => below(child, `${keyword}/${escaped(name)}`)).json : value;
  });
  // Draft 7 would apply `items` to the prefix as well. It ignores this keyword, which says the same.
  if (!changed.has("prefixItems") || !changed.has("items")) return changed.json;
  walk.places.delete(`${place}/items`);
  return changed.with({ items: undefined, unevaluatedItems: changed.get("items") }).json;
}

/** Notes a reference, and returns its new value if wrapping moves its target. */
function moved(reference: string | undefined, walk: Walk): Json | undefined {
  if (!reference?.startsWith("#")) {
    walk.usable = false;
    return undefined;
  }
  const fragment = reference.slice(1);
  walk.references.push(percentDecoded(fragment));
  const isPointer = fragment === "" || fragment.startsWith("/");
  return isPointer && walk.root ? toJson(`#${walk.root}${fragment}`) : undefined;
}

function noteAnchors(schema: Fields, walk: Walk): void {
  // References inside an embedded resource have another base, which this walk does not follow.
  if (isResource(schema) && schema.json.includes('"$ref"')) walk.usable = false;
  const names = [schema.string("$anchor"), schema.string("$dynamicAnchor"), schema.string("$id")?.slice(1)];
  for (const name of names) if (name) walk.places.add(name);
}

function isResource(schema: Fields): boolean {
  return schema.string("$id")?.startsWith("#") === false;
}

function defeatsValidator(schema: Fields): boolean {
  const patterns = [schema.string("pattern") ?? "", ...(schema.object("patternProperties")?.keys() ?? [])];
  return (
    schema.number("minContains") === 0 ||
    schema.has("id") ||
    (schema.has("nullable") && !schema.has("type")) ||
    schema
      .keys()
      .some((key) =>
        RULES.some(({ keywords, start }) => keywords.test(key) && !start.test(schema.get(key) ?? "")),
      ) ||
    !patterns.every(compiles)
  );
}

function compiles(pattern: string): boolean {
  try {
    new RegExp(pattern, "u");
    return true;
  } catch {
    return false;
  }
}

function escaped(name: string): string {
  return name.replaceAll("~", "~0").replaceAll("/", "~1");
}
