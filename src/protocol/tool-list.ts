import type { Fields } from "./fields.ts";
import { type Json, jsonArray } from "./json.ts";
import { elementsOf } from "./scanner.ts";

/** A `tools/list` result with only the tools that pass. */
export function keepTools(result: Fields, passes: (tool: Json) => boolean): Fields {
  const tools = elementsOf(result.get("tools")) ?? [];
  const kept = tools.filter(passes);
  return kept.length === tools.length ? result : result.with({ tools: jsonArray(kept) });
}
