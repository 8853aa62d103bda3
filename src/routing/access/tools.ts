import type { ServerSettings } from "../../config/settings.ts";
import type { Call } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { type Json, jsonArray } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { EMPTY_REPLY, NULL_ID, type Reply } from "../../protocol/message.ts";
import { isReadOnly, toolPages } from "../../protocol/tool-list.ts";
import { matchesAny } from "../../runtime/glob.ts";
import { WeakCache } from "../../runtime/weak-cache.ts";
import { connectTool } from "../login/stand-in.ts";
import type { Next } from "../stage.ts";
import type { Permit } from "./rules.ts";

/** Which of a server's tools a caller has: those that both the server's own `tools` and the caller's permit allow. */
export class ToolPolicy {
  /** Whether the server's own `tools` hide anything. */
  readonly restricts: boolean;
  readonly #tools: ServerSettings["tools"];
  readonly #connect: Json;
  /** Cached lists come as the same object again and again, and so do their filtered forms. */
  readonly #lists = new WeakMap<Fields, FilteredList>();

  constructor(server: string, tools: ServerSettings["tools"]) {
    this.restricts = tools.allow !== undefined || tools.deny.length > 0;
    this.#tools = tools;
    this.#connect = connectTool(server).json;
  }

  /** The one decision, for lists and for calls. */
  allows(permit: Permit, name: string | undefined, markedReadOnly: boolean): boolean {
    const { allow, deny } = this.#tools;
    if (name === undefined || (allow && !matchesAny(allow, name)) || matchesAny(deny, name)) return false;
    return permit.ruleFor(name, markedReadOnly) !== undefined;
  }

  /** A result of `tools/list` with only the tools that are allowed. The bridge's own `connect` always is. */
  filter(permit: Permit, result: Fields): Fields {
    const list = this.#lists.get(result) ?? new FilteredList(result);
    this.#lists.set(result, list);
    return list.for(
      permit,
      ({ json, name, readOnly }) => json === this.#connect || this.allows(permit, name, readOnly),
    );
  }
}

interface ListedTool {
  readonly json: Json;
  readonly name: string | undefined;
  readonly readOnly: boolean;
}

/** One result of `tools/list`, and the forms in which callers get it. */
class FilteredList {
  readonly #result: Fields;
  readonly #tools: readonly ListedTool[];
  readonly #choices = new WeakMap<Permit, string>();
  /** By which tools they keep, since many permits come to the same. A list may be a megabyte. */
  readonly #forms = new WeakCache<Fields>();

  constructor(result: Fields) {
    this.#result = result;
    this.#tools = toolsIn(result);
  }

  for(permit: Permit, keeps: (tool: ListedTool) => boolean): Fields {
    const choice = this.#choices.get(permit) ?? this.#tools.map((tool) => Number(keeps(tool))).join("");
    this.#choices.set(permit, choice);
    if (!choice.includes("0")) return this.#result;
    return this.#forms.made(choice, () => {
      const kept = this.#tools.flatMap(({ json }, at) => (choice[at] === "1" ? json : []));
      return this.#result.with({ tools: jsonArray(kept) });
    });
  }
}

function toolsIn(page: Fields): ListedTool[] {
  return (elementsOf(page.get("tools")) ?? []).map((json) => {
    const tool = Fields.parse(json);
    return { json, name: tool?.string("name"), readOnly: isReadOnly(tool) };
  });
}

/** For each page of tools that has been read, whether each of its names is marked read-only. */
const marks = new WeakMap<Fields, Map<string | undefined, boolean>>();

/** Asks the server for its tools in the caller's own session, and throws unless the one called is read-only. */
export async function requireReadOnly(call: Call, send: Next): Promise<Reply> {
  const name = call.params.string("name");
  // A modern request says in its `_meta` which client it is from, and that may decide what is listed.
  const _meta = call.session ? undefined : call.params.meta.with({ progressToken: undefined });
  const list = { ...call, id: NULL_ID, method: "tools/list", mirrored: undefined, notify() {} };
  for await (const page of toolPages((params) => send({ ...list, params: params.with({ _meta }) }))) {
    const marked = marksOn(page).get(name);
    if (marked) return EMPTY_REPLY;
    if (marked === false) break;
  }
  throw unknownTool(name);
}

function marksOn(page: Fields): Map<string | undefined, boolean> {
  let found = marks.get(page);
  if (!found) {
    found = new Map(toolsIn(page).map(({ name, readOnly }) => [name, readOnly]));
    marks.set(page, found);
  }
  return found;
}

export function unknownTool(name: string | undefined): BridgeError {
  return new BridgeError("invalid_params", `Unknown tool: ${name?.slice(0, 200)}`);
}
