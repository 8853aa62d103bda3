import { joinLists } from "../../adapters/merge/join.ts";
import { contentsOf, TOOLS } from "../../adapters/merge/kinds.ts";
import { isShortened, mergedName } from "../../adapters/merge/member.ts";
import { SEARCH_TOOLS } from "../../adapters/merge/search.ts";
import { ALL, prefixOf } from "../../config/merged.ts";
import type { Settings } from "../../config/settings.ts";
import { jsonArray } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { toolsOn } from "../../upstream/catalog.ts";
import type { MergedReport } from "./findings.ts";

/** Joins the servers' tools as each merged endpoint would. `definitions` lacks the servers that gave none. */
export function examineMerged(
  settings: Settings,
  definitions: ReadonlyMap<string, readonly Fields[]>,
): MergedReport[] {
  const merges = new Map(settings.merges);
  // The same file gives this one on stdio, which a client's entry asks for and the doctor's options seldom do.
  if (settings.main === undefined) merges.set(ALL, { servers: [...settings.servers.keys()], search: false });

  return Array.from(merges, ([name, { servers, search }]) => {
    const parts = servers.flatMap((server) => {
      const [own, tools] = [settings.servers.get(server), definitions.get(server)];
      if (!own || !tools) return [];
      const list = Fields.EMPTY.with({ tools: jsonArray(tools.map(({ json }) => json)) });
      return { source: { member: { name: server, prefix: prefixOf(server, own) } }, list };
    });
    const { result, clashes } = joinLists(TOOLS, parts, { listed: (_, uri) => uri });
    return {
      name,
      servers,
      unlisted: servers.filter((server) => !definitions.has(server)),
      tools: toolsOn(result).map((tool) => tool.string("name") ?? ""),
      bytes: result.json.length,
      searchBytes: search ? SEARCH_TOOLS.json.length : undefined,
      clashes: Array.from(clashes, ([name, servers]) => ({ name, servers })),
      shortened: parts.flatMap(({ source: { member }, list }) =>
        [...contentsOf(TOOLS, list).items.keys()]
          .filter((tool) => isShortened(member, tool))
          .map((tool) => ({ server: member.name, tool, name: mergedName(member, tool) })),
      ),
      invalid: parts.flatMap(({ source: { member }, list }) =>
        contentsOf(TOOLS, list).invalid.map((tool) => ({ server: member.name, tool })),
      ),
    };
  });
}
