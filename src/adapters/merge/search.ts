/** The three tools that stand for all others on an endpoint with `search`, and the search itself. */

import type MiniSearch from "minisearch";
import { decode, type Json, jsonArray } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { lazy } from "../../runtime/lazy.ts";

export const SEARCH = "search_tools";
export const CALL = "call_tool";
export const CALL_READ_ONLY = "call_read_only_tool";

const DEFAULT_LIMIT = 5;
const MAX_LIMIT = 50;
const MAX_QUERY_LENGTH = 1000;
/** The opening of a description says what a tool does. The rest tells how to use it, and matches too much. */
const DESCRIPTION_LENGTH = 600;
const COMMON_WORDS = new Set(
  "a an and are as at be by can do for from how i in into is it me my of on or our please some that the this to use what which with you your".split(
    " ",
  ),
);

const callSchema = {
  type: "object",
  properties: {
    name: { type: "string", description: `The tool's name, as ${SEARCH} gives it` },
    arguments: {
      type: "object",
      description: "The arguments that its inputSchema describes",
      additionalProperties: true,
    },
  },
  required: ["name"],
};

export const SEARCH_TOOLS = Fields.of({
  tools: [
    {
      name: SEARCH,
      description: `Finds the tools of all connected servers that fit a task, and returns their definitions. Search before deciding that something cannot be done. Run a tool with ${CALL}, or with ${CALL_READ_ONLY} if it has readOnlyHint.`,
      inputSchema: {
        type: "object",
        properties: {
          query: { type: "string", description: "What you want to do, in a few plain words" },
          limit: { type: "integer", minimum: 1, maximum: MAX_LIMIT, default: DEFAULT_LIMIT },
        },
        required: ["query"],
      },
      outputSchema: {
        type: "object",
        properties: { tools: { type: "array", items: { type: "object" } } },
        required: ["tools"],
      },
      annotations: { readOnlyHint: true },
    },
    { name: CALL, description: `Runs a tool that ${SEARCH} has found.`, inputSchema: callSchema },
    {
      name: CALL_READ_ONLY,
      description: `Runs a tool that ${SEARCH} has found, if it has readOnlyHint. It refuses any other.`,
      inputSchema: callSchema,
      annotations: { readOnlyHint: true },
    },
  ],
});

interface Index {
  readonly tools: readonly Json[];
  readonly search: MiniSearch;
}

const loadMiniSearch = lazy(() => import("minisearch"));

/** A merged list is the same object for as long as it does not change. */
const indexes = new WeakMap<Fields, Promise<Index>>();

/** The result of `search_tools`, or what is wrong with its arguments. */
export async function searchTools(list: Fields, args: Fields): Promise<Fields | string> {
  const query = args.string("query");
  const limit = args.value("limit") ?? DEFAULT_LIMIT;
  if (query === undefined || query.length > MAX_QUERY_LENGTH)
    return `"query" must be a string of ${MAX_QUERY_LENGTH} characters at most`;
  if (typeof limit !== "number" || !Number.isInteger(limit) || limit < 1 || limit > MAX_LIMIT)
    return `"limit" must be a whole number from 1 to ${MAX_LIMIT}`;

  const building = indexes.get(list) ?? indexOf(list);
  indexes.set(list, building);
  building.catch(() => indexes.delete(list));
  const { tools, search } = await building;
  const found = search
    .search(query)
    .slice(0, limit)
    .flatMap(({ id }) => tools[id] ?? []);
  const structuredContent = Fields.EMPTY.with({ tools: jsonArray(found) });
  return Fields.of({ content: [{ type: "text", text: decode(structuredContent.json) }], structuredContent });
}

async function indexOf(list: Fields): Promise<Index> {
  const { default: MiniSearch } = await loadMiniSearch();
  const tools = elementsOf(list.get("tools")) ?? [];
  const search = new MiniSearch({
    fields: ["name", "title", "description", "arguments"],
    tokenize: wordsOf,
    processTerm: (word) => (COMMON_WORDS.has(word) ? undefined : stem(word)),
    searchOptions: { boost: { name: 3, title: 2, arguments: 0.5 } },
  });
  tools.forEach((json, id) => {
    const tool = Fields.parse(json) ?? Fields.EMPTY;
    search.add({
      id,
      name: tool.string("name"),
      title: tool.string("title") ?? tool.object("annotations")?.string("title"),
      description: tool.string("description")?.slice(0, DESCRIPTION_LENGTH),
      arguments: tool.object("inputSchema")?.object("properties")?.keys().join(" "),
    });
  });
  return { tools, search };
}

/** Splits `listPullRequests` and `list_pull_requests` alike. */
function wordsOf(text: string): string[] {
  return (
    text
      .replace(/(?<=\p{Ll})(?=\p{Lu})/gu, " ")
      .toLowerCase()
      .match(/[\p{L}\p{N}]+/gu) ?? []
  );
}

/** Makes one word of `create`, `creates`, `created` and `creating`. */
function stem(word: string): string {
  return word.length > 3 ? word.replace(/ies$/, "y").replace(/(?<=.{3})(?:ing|ed|es|(?<!s)s|e)$/, "") : word;
}
