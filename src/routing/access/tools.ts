import type { ServerSettings } from "../../config/settings.ts";
import type { Call } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import type { Json } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { EMPTY_REPLY, NULL_ID, type Reply } from "../../protocol/message.ts";
import { isReadOnly, keepTools, toolPages } from "../../protocol/tool-list.ts";
import { matchesAny } from "../../runtime/glob.ts";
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
  readonly #filtered = new WeakMap<Fields, WeakMap<Permit, Fields>>();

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
    const byPermit = this.#filtered.get(result) ?? new WeakMap<Permit, Fields>();
    const filtered =
      byPermit.get(permit) ??
      keepTools(result, (json) => {
        const tool = Fields.parse(json);
        return json === this.#connect || this.allows(permit, tool?.string("name"), isReadOnly(tool));
      });
    this.#filtered.set(result, byPermit.set(permit, filtered));
    return filtered;
  }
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
    const tools = (elementsOf(page.get("tools")) ?? []).map((tool) => Fields.parse(tool));
    found = new Map(tools.map((tool) => [tool?.string("name"), isReadOnly(tool)]));
    marks.set(page, found);
  }
  return found;
}

export function unknownTool(name: string | undefined): BridgeError {
  return new BridgeError("invalid_params", `Unknown tool: ${name?.slice(0, 200)}`);
}
