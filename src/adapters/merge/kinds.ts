/** The lists that a merged endpoint joins, and what it must know about each. */

import * as v from "valibot";
import { detached, fromJson, isRecord } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { EVENTS_EXTENSION } from "../../protocol/meta.ts";
import { CHANGING_LISTS, type ChangingList } from "../../protocol/subscriptions.ts";
import { legacyInputSchema, legacyOutputSchema } from "../../protocol/translate/to-legacy-schema.ts";
import { type Change, withAppUri, withEach, withText, withUris } from "./rewrite.ts";

export const APPS_EXTENSION = "io.modelcontextprotocol/ui";
export const SKILLS_EXTENSION = "io.modelcontextprotocol/skills";

export interface Kind {
  readonly method: string;
  /** The result's member that holds the items, and each item's member that identifies it. */
  readonly items: string;
  readonly key: "name" | "uri" | "uriTemplate";
  /** The capability, or else the extension, of a server that has such a list. */
  readonly offeredBy: string;
  readonly announcedBy: ChangingList | undefined;
  /** Whether it is kept in the state directory. Resources are a user's own data, and are not. */
  readonly remembered: boolean;
  /** Clients refuse a whole list for one item that lacks this shape, so such an item is left out. */
  readonly shape: v.GenericSchema;
  readonly withUris: (item: Fields, change: Change) => Fields;
}

const TIMESTAMP =
  /^\d{4}-\d\d-\d\dT(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?(?:Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)$/;
const hasRealDay = (time: string) => new Date(time.slice(0, 10)).getUTCDate() === Number(time.slice(8, 10));

const text = v.optional(v.string());
const flag = v.optional(v.boolean());
const anObject = v.custom<Record<string, unknown>>(isRecord);
/** `v.object` alone would take `[]`, which is how PHP writes an empty object. */
const optionalObject = (members: v.ObjectEntries) => v.optional(v.pipe(anObject, v.object(members)));
const icon = v.object({
  src: v.string(),
  mimeType: text,
  sizes: v.optional(v.array(v.string())),
  theme: v.optional(v.picklist(["light", "dark"])),
});
const resourceAnnotations = optionalObject({
  audience: v.optional(v.array(v.picklist(["user", "assistant"]))),
  priority: v.optional(v.pipe(v.number(), v.minValue(0), v.maxValue(1))),
  lastModified: v.optional(v.pipe(v.string(), v.regex(TIMESTAMP), v.check(hasRealDay))),
});
const common = {
  name: v.string(),
  title: text,
  description: text,
  icons: v.optional(v.array(icon)),
  _meta: v.optional(anObject),
};
const resource = { ...common, mimeType: text, annotations: resourceAnnotations };
const objectSchema = v.object({
  type: v.literal("object"),
  properties: v.optional(v.pipe(anObject, v.record(v.string(), v.union([anObject, v.boolean()])))),
  required: v.optional(v.array(v.string())),
});
const hints = { readOnlyHint: flag, destructiveHint: flag, idempotentHint: flag, openWorldHint: flag };
const [toolChanges, promptChanges, resourceChanges] = CHANGING_LISTS;
const noUris = (item: Fields) => item;

export const TOOLS: Kind = {
  method: "tools/list",
  items: "tools",
  key: "name",
  offeredBy: "tools",
  announcedBy: toolChanges,
  remembered: true,
  shape: v.object({
    ...common,
    inputSchema: objectSchema,
    outputSchema: v.optional(anObject),
    annotations: optionalObject({ title: text, ...hints }),
    execution: optionalObject({ taskSupport: v.optional(v.picklist(["forbidden", "optional", "required"])) }),
  }),
  withUris: withAppUri,
};

export const PROMPTS: Kind = {
  method: "prompts/list",
  items: "prompts",
  key: "name",
  offeredBy: "prompts",
  announcedBy: promptChanges,
  remembered: true,
  shape: v.object({
    ...common,
    arguments: v.optional(v.array(v.object({ name: v.string(), description: text, required: flag }))),
  }),
  withUris: noUris,
};

export const RESOURCES: Kind = {
  method: "resources/list",
  items: "resources",
  key: "uri",
  offeredBy: "resources",
  announcedBy: resourceChanges,
  remembered: false,
  shape: v.object({ ...resource, uri: v.string(), size: v.optional(v.number()) }),
  withUris,
};

export const TEMPLATES: Kind = {
  ...RESOURCES,
  method: "resources/templates/list",
  items: "resourceTemplates",
  key: "uriTemplate",
  remembered: true,
  shape: v.object({ ...resource, uriTemplate: v.string() }),
  withUris: (template, change) => withText(template, "uriTemplate", change),
};

export const EVENTS: Kind = {
  method: "events/list",
  items: "events",
  key: "name",
  offeredBy: EVENTS_EXTENSION,
  announcedBy: undefined,
  remembered: false,
  shape: v.object({
    ...common,
    delivery: v.array(v.string()),
    inputSchema: anObject,
    payloadSchema: anObject,
  }),
  withUris: noUris,
};

export const SKILLS: Kind = {
  method: "skills/list",
  items: "skills",
  key: "uri",
  offeredBy: SKILLS_EXTENSION,
  announcedBy: undefined,
  remembered: false,
  shape: v.object({ uri: v.string(), frontmatter: v.object({ name: v.string(), description: v.string() }) }),
  withUris,
};

export const KINDS = new Map(
  [TOOLS, PROMPTS, RESOURCES, TEMPLATES, EVENTS, SKILLS].map((kind) => [kind.method, kind]),
);

/** Whether a server offers a capability or an extension, by its result of `initialize` or `server/discover`. */
export function offers(handshake: Fields, name: string): boolean {
  const capabilities = handshake.object("capabilities");
  return Boolean(capabilities?.has(name) || capabilities?.object("extensions")?.has(name));
}

/**
 * A list of tools with schemas that a legacy client can take, since it would refuse the merged list for any other.
 * A tool works without its output schema.
 */
export function withLegacySchemas(list: Fields): Fields {
  return withEach(list, TOOLS.items, (tool) => {
    const input = tool.object("inputSchema");
    const output = legacyOutputSchema(tool.get("outputSchema"));
    // One that takes no object is invalid, and is left out.
    if (input?.string("type") !== "object") return tool;
    const inputSchema = legacyInputSchema(input.json);
    const outputSchema = output?.wrapped ? undefined : output?.schema;
    const same = inputSchema === input.json && outputSchema === tool.get("outputSchema");
    return same ? tool : tool.with({ inputSchema, outputSchema });
  });
}

/** One thing in a server's own list. */
export interface Item {
  readonly key: string;
  readonly fields: Fields;
  /** The URIs or the template that it holds. */
  readonly uris: readonly string[];
}

export interface Contents {
  /** The valid items, by their keys. Of two with one key, the first counts. */
  readonly items: ReadonlyMap<string, Item>;
  readonly uris: ReadonlySet<string>;
  /** The keys of the items that were left out. */
  readonly invalid: readonly string[];
}

/** Lists come as the same object for as long as they do not change. */
const read = new WeakMap<Fields, Contents>();

export function contentsOf(kind: Kind, list: Fields): Contents {
  const known = read.get(list);
  if (known) return known;
  const items = new Map<string, Item>();
  const invalid: string[] = [];
  for (const json of elementsOf(list.get(kind.items)) ?? []) {
    const fields = Fields.parse(json) ?? Fields.EMPTY;
    const key = detached(fields.string(kind.key) ?? "");
    const uris: string[] = [];
    kind.withUris(fields, (uri) => {
      uris.push(detached(uri));
      return uri;
    });
    if (key === "" || !v.is(kind.shape, fromJson(json))) invalid.push(key);
    else if (!items.has(key)) items.set(key, { key, fields, uris });
  }
  const contents = { items, uris: new Set([...items.values()].flatMap(({ uris }) => uris)), invalid };
  read.set(list, contents);
  return contents;
}
