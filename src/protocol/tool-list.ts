import { BridgeError } from "./errors.ts";
import { type Json, jsonArray } from "./json/bytes.ts";
import { Fields } from "./json/fields.ts";
import { elementsOf } from "./json/scanner.ts";
import type { Reply } from "./message.ts";

/** The one tool that a server lists until its caller has logged in. */
export const CONNECT = "connect";

export const MAX_PAGES = 200;

export type ListPage = (params: Fields) => Promise<Reply>;

/** The results of `tools/list`, page by page, up to a bound. It throws if a page fails. */
export async function* toolPages(listPage: ListPage): AsyncGenerator<Fields> {
  const cursors = new Set<Json | undefined>();
  for (let cursor: Json | undefined; !cursors.has(cursor) && cursors.size < MAX_PAGES; ) {
    cursors.add(cursor);
    const { result, failure } = await listPage(Fields.EMPTY.with({ cursor }));
    if (!result)
      throw failure ?? new BridgeError("upstream_invalid", "The server answered tools/list with an error");
    yield result;
    cursor = result.string("nextCursor") === undefined ? undefined : result.get("nextCursor");
  }
}

/** A `tools/list` result with only the tools that pass. */
export function keepTools(result: Fields, passes: (tool: Json) => boolean): Fields {
  const tools = elementsOf(result.get("tools")) ?? [];
  const kept = tools.filter(passes);
  return kept.length === tools.length ? result : result.with({ tools: jsonArray(kept) });
}

/** Whether the server says that a tool changes nothing. */
export function isReadOnly(tool: Fields | undefined): boolean {
  return tool?.object("annotations")?.get("readOnlyHint") === "true";
}
