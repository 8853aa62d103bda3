/** Reads all pages of one server's list, as one result. */

import { Code } from "../../protocol/errors.ts";
import { type Json, jsonArray, lengthOf } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { codeOf, type Reply } from "../../protocol/message.ts";
import { MAX_PAGES } from "../../protocol/tool-list.ts";
import { modernPage } from "../../protocol/translate/to-modern.ts";
import type { Kind } from "./kinds.ts";

/** No further page is read once a list has this much. */
export const MAX_LIST_BYTES = 32 * 1024 * 1024;

export function emptyList({ items }: Kind): Fields {
  return Fields.of({ [items]: [] });
}

/**
 * Undefined if a page fails. A list that goes on beyond the limits keeps its cursor. One that equals the `last`
 * comes as that same object, so that nothing which was made from it is made again.
 */
export async function wholeList(
  kind: Kind,
  ask: (params: Fields) => Promise<Reply>,
  last: Fields | undefined,
): Promise<Fields | undefined> {
  const pages: Json[] = [];
  const cursors = new Set<string | undefined>();
  let cursor: string | undefined;
  while (!cursors.has(cursor) && cursors.size < MAX_PAGES && lengthOf(pages) < MAX_LIST_BYTES) {
    cursors.add(cursor);
    const reply = await ask(Fields.of({ cursor }));
    // Many servers have resources and no templates, and say so with an error.
    if (codeOf(reply) === Code.methodNotFound) return emptyList(kind);
    if (!reply.result) return undefined;
    pages.push(reply.result.get(kind.items) ?? jsonArray([]));
    cursor = (reply.result.has("resultType") ? reply.result : modernPage(reply.result)).string("nextCursor");
  }
  const items = pages.length === 1 ? pages[0] : jsonArray(pages.flatMap((page) => elementsOf(page) ?? []));
  const nextCursor = cursors.has(cursor) ? undefined : cursor;
  if (last && last.get(kind.items) === items && last.string("nextCursor") === nextCursor) return last;
  return Fields.of({ nextCursor }).with({ [kind.items]: items });
}
