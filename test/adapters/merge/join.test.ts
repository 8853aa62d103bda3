// Whatever servers list, and whatever a client sends as a cursor.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  ListPromptsResultSchema,
  ListResourcesResultSchema,
  ListResourceTemplatesResultSchema,
  ListToolsResultSchema,
} from "@modelcontextprotocol/sdk/types.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import fc from "fast-check";
import { formatCursor, joinLists, parseCursor } from "../../../src/adapters/merge/join.ts";
import {
  PROMPTS,
  RESOURCES,
  TEMPLATES,
  TOOLS,
  withLegacySchemas,
} from "../../../src/adapters/merge/kinds.ts";
import { searchTools } from "../../../src/adapters/merge/search.ts";
import { fromJson } from "../../../src/protocol/json/bytes.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";

const SEEDED = { seed: 19, numRuns: 100 };
const validator = new AjvJsonSchemaValidator();
const junk = fc.jsonValue({ maxDepth: 2 });
const text = fc.oneof(fc.constantFrom("a", "b", "constructor", "__proto__"), fc.string({ unit: "grapheme" }));
const mostly = (sound) => fc.oneof({ arbitrary: sound, weight: 12 }, junk);
const some = (members, requiredKeys = []) => mostly(fc.record(members, { requiredKeys }));
const few = (item) => mostly(fc.array(item, { maxLength: 3 }));
const word = mostly(text);
const schema = some(
  {
    type: mostly(fc.constant("object")),
    properties: some({ a: some({ description: word, enum: few(word) }) }),
    required: few(word),
  },
  ["type"],
);
const lastModified = fc.constantFrom(
  "2026-01-01T10:00:00Z",
  "2026-02-30T10:00:00Z",
  "2026-01-01T25:00:00+02:00",
  "2026-01-01T10:00Z",
  "2026-01-01",
);
const item = some(
  {
    name: word,
    uri: word,
    uriTemplate: word,
    title: word,
    description: word,
    size: mostly(fc.nat()),
    inputSchema: schema,
    outputSchema: schema,
    arguments: few(some({ name: word, title: word, required: mostly(fc.boolean()) }, ["name"])),
    icons: few(some({ src: word, sizes: few(word) }, ["src"])),
    annotations: some({
      title: word,
      readOnlyHint: mostly(fc.boolean()),
      priority: mostly(fc.constant(1)),
      lastModified,
    }),
    execution: some({ taskSupport: mostly(fc.constant("optional")) }),
    _meta: some({ ui: some({ resourceUri: word }) }),
  },
  ["name", "uri", "uriTemplate", "inputSchema"],
);
const lists = fc.tuple(few(item), few(item));

function joined(kind, itemsOfEach) {
  const parts = itemsOfEach.map((items, at) => {
    const list = Fields.of({ [kind.items]: items });
    return {
      source: { member: { name: `s${at}`, prefix: "" } },
      list: kind === TOOLS ? withLegacySchemas(list) : list,
    };
  });
  return joinLists(kind, parts, { listed: (_, uri) => uri }).result;
}

for (const [kind, accepted] of [
  [TOOLS, ListToolsResultSchema],
  [PROMPTS, ListPromptsResultSchema],
  [RESOURCES, ListResourcesResultSchema],
  [TEMPLATES, ListResourceTemplatesResultSchema],
]) {
  test(`the v1 client accepts every merged list of ${kind.items}, and no key stands twice in it`, () => {
    const holds = (items) => {
      const listed = accepted.parse(fromJson(joined(kind, items).json))[kind.items];
      if (kind === TOOLS) for (const { outputSchema } of listed) validator.getValidator(outputSchema ?? {});
      const keys = listed.map((each) => each[kind.key]);
      assert.equal(new Set(keys).size, keys.length);
    };
    fc.assert(fc.property(lists, holds), SEEDED);
  });
}

test("a search gives tools of the list, each once and within its limit", async () => {
  const holds = async (items, query, limit) => {
    const list = joined(TOOLS, items);
    const found = (await searchTools(list, Fields.of({ query, limit }))).value("structuredContent").tools;
    const names = found.map(({ name }) => name);
    assert.ok(names.length <= limit && new Set(names).size === names.length);
    for (const tool of found)
      assert.deepEqual(
        tool,
        list.value("tools").find(({ name }) => name === tool.name),
      );
  };
  await fc.assert(fc.asyncProperty(lists, text, fc.integer({ min: 1, max: 3 }), holds), SEEDED);
});

test("a search is refused just past its limits, with the limit's name", async () => {
  const search = (args) => searchTools(Fields.of({ tools: [] }), Fields.of({ query: "a", ...args }));
  assert.ok((await search({ query: "a".repeat(1000), limit: 50 })) instanceof Fields);
  assert.match(await search({ query: "a".repeat(1001) }), /"query".*1000/);
  assert.match(await search({ limit: 51 }), /"limit".*50/);
});

test("a cursor comes back as it was made, and any other text is refused", () => {
  const made = fc.array(fc.tuple(text, text), { minLength: 1 });
  fc.assert(
    fc.property(made, (cursor) => assert.deepEqual(parseCursor(fromJson(formatCursor(cursor))), cursor)),
    SEEDED,
  );
  const other = fc.oneof(
    text,
    fc.jsonValue({ maxDepth: 1 }).map((value) => Buffer.from(JSON.stringify(value)).toString("base64url")),
  );
  fc.assert(
    fc.property(other, (cursor) =>
      assert.throws(() => parseCursor(cursor), /not one that this endpoint gave/),
    ),
    SEEDED,
  );
});
