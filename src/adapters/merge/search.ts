/** The three tools that stand for all others on an endpoint with `search`, and the search itself. */

import type MiniSearch from "minisearch";
import { decode, type Json, jsonArray } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { BoundedMap } from "../../runtime/collections.ts";
import { lazy } from "../../runtime/lazy.ts";

export const SEARCH = "search_tools";
export const CALL = "call_tool";
export const CALL_READ_ONLY = "call_read_only_tool";

const DEFAULT_LIMIT = 5;
const MAX_LIMIT = 50;
/** Between so many tools, other callers' requests are served. */
const INDEXED_AT_ONCE = 200;
const KEPT_WORDS = 200;
const MAX_QUERY_LENGTH = 1000;
/** Only this much of a tool's description, and of each argument's, is searched. */
const DESCRIPTION_LENGTH = 2000;
const ARGUMENT_LENGTH = 150;
const COMMON_WORDS = new Set(
  "a an and are as at be by can do for from how i in into is it me my of on or our please some that the this to use what which with you your".split(
    " ",
  ),
);

/** Words that people and tools' authors use for the same thing. */
const SYNONYMS = [
  "create add new make open insert",
  "delete remove drop erase",
  "update edit change modify replace set patch",
  "get read show fetch view retrieve see",
  "find search look query",
  "run execute start exec",
  "stop kill terminate cancel close",
  "open navigate go visit",
  "directory folder",
  "count many number",
  "image picture photo screenshot",
  "capture take record",
  "describe details info inspect",
  "multiple several many batch",
  "log console output",
  "analyze explain why",
  "monitor watch track notify",
  "documentation docs",
  "database db",
  "repository repo",
].map((words) => words.split(" ").map(stem));
const SYNONYM_WEIGHT = 0.6;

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
  /** Each tool's score for a word. The common words, which cost most to look up, come again and again. */
  readonly scores: BoundedMap<string, Float32Array>;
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
  const index = await building;
  const found = rank(index, query, limit).flatMap((id) => index.tools[id] ?? []);
  const structuredContent = Fields.EMPTY.with({ tools: jsonArray(found) });
  return Fields.of({ content: [{ type: "text", text: decode(structuredContent.json) }], structuredContent });
}

/** The positions of the tools that fit best. */
function rank(index: Index, query: string, limit: number): number[] {
  const words = [...new Set(termsOf(query))].map((word) => scoresOf(index, word));
  const totals = new Float32Array(index.tools.length).map((_, id) =>
    words.reduce((sum, scores) => sum + (scores[id] ?? 0), 0),
  );
  const least = Math.max(totals.toSorted().at(-limit) ?? 0, Number.MIN_VALUE);
  const totalOf = (id: number) => totals[id] ?? 0;
  return [...totals.keys()]
    .filter((id) => totalOf(id) >= least)
    .sort((a, b) => totalOf(b) - totalOf(a))
    .slice(0, limit);
}

/** A word counts once for a tool, by itself or by its best synonym. */
function scoresOf({ tools, search, scores }: Index, word: string): Float32Array {
  const known = scores.get(word);
  if (known) return known;
  const best = new Float32Array(tools.length);
  for (const term of new Set([word, ...SYNONYMS.filter((words) => words.includes(word)).flat()])) {
    // A synonym counts only in a name, since descriptions have every common verb.
    for (const { id, score } of search.search(term, term === word ? {} : { fields: ["name"] })) {
      // The root favours a tool that has most of the words over one that has a single word very often.
      best[id] = Math.max(best[id] ?? 0, Math.sqrt(term === word ? score : score * SYNONYM_WEIGHT));
    }
  }
  scores.set(word, best);
  return best;
}

async function indexOf(list: Fields): Promise<Index> {
  const { default: MiniSearch } = await loadMiniSearch();
  const tools = elementsOf(list.get("tools")) ?? [];
  const search = new MiniSearch({
    fields: ["name", "title", "description", "arguments"],
    tokenize: termsOf,
    searchOptions: { tokenize: (term) => [term], boost: { title: 0.5, arguments: 0.3 } },
  });
  const documents = tools.map((json, id) => {
    const tool = Fields.parse(json) ?? Fields.EMPTY;
    return {
      id,
      name: tool.string("name"),
      title: tool.string("title") ?? tool.object("annotations")?.string("title"),
      description: tool.string("description")?.slice(0, DESCRIPTION_LENGTH),
      arguments: argumentsOf(tool),
    };
  });
  await search.addAllAsync(documents, { chunkSize: INDEXED_AT_ONCE });
  return { tools, search, scores: new BoundedMap(KEPT_WORDS) };
}

/** A tool that does several things often names them only in the choices of an argument. */
function argumentsOf(tool: Fields): string {
  const properties = tool.object("inputSchema")?.object("properties") ?? Fields.EMPTY;
  const words = properties.keys().flatMap((name) => {
    const schema = properties.object(name) ?? Fields.EMPTY;
    return [name, schema.string("description")?.slice(0, ARGUMENT_LENGTH), ...schema.strings("enum")];
  });
  return words.join(" ");
}

/** Splits `listPullRequests` and `list_pull_requests` alike. */
function termsOf(text: string): string[] {
  const words =
    text
      .replace(/(?<=\p{Ll})(?=\p{Lu})/gu, " ")
      .toLowerCase()
      .match(/[\p{L}\p{N}]+/gu) ?? [];
  return words.filter((word) => !COMMON_WORDS.has(word)).map(stem);
}

/** Makes one word of `create`, `creates`, `created` and `creating`, and of `log` and `logged`. */
function stem(word: string): string {
  if (word.length <= 3) return word;
  return word
    .replace(/ies$/, "y")
    .replace(/(?<=.{3})(?:ing|ed|es|(?<!s)s|e)$/, "")
    .replace(/([gnpt])\1$/, "$1");
}
