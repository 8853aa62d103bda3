import type { Fields } from "../../protocol/fields.ts";
import { detached } from "../../protocol/json.ts";
import { legacyToolResult } from "../../protocol/to-legacy-content.ts";
import { legacyTools } from "../../protocol/to-legacy-tools.ts";
import { toolPages } from "../../protocol/tool-list.ts";
import type { Scope } from "./scope.ts";
import type { Uplink } from "./uplink.ts";

const MAX_WRAPPED = 10_000;

/** Keeps a tool's results in the shape of the output schema that the client was given for it. */
export class ToolShapes {
  readonly #uplink: Uplink;
  readonly #tasks: boolean;
  #wrapped: Set<string> | undefined;
  /** The list has been seen to its end. */
  #listed = false;

  constructor(uplink: Uplink, tasks: boolean) {
    this.#uplink = uplink;
    this.#tasks = tasks;
  }

  list(page: Fields): Fields {
    const tools = legacyTools(page.get("tools"), this.#tasks, (name, wrapped) => this.#note(name, wrapped));
    this.#listed ||= page.string("nextCursor") === undefined;
    return page.with({ tools });
  }

  /** Only an object can be in doubt: a schema such as "an object or null" is wrapped too. */
  inDoubt(result: Fields): boolean {
    return !this.#listed && result.get("structuredContent")?.startsWith("{") === true;
  }

  /** Reads the list for a client that has not, since it may know the schemas from an earlier session. */
  async learn(call: Scope): Promise<void> {
    try {
      for await (const page of toolPages((params) => this.#uplink.send("tools/list", params, call)))
        this.list(page);
    } catch {
      // The call has its result, and must not fail for the list's sake.
      call.throwIfAborted();
    }
    this.#listed = true;
  }

  result(name: string | undefined, result: Fields): Fields {
    return legacyToolResult(result, this.#uplink.features, this.#wrapped?.has(name ?? "") ?? false);
  }

  #note(name: string, wrapped: boolean): void {
    if (!wrapped) {
      this.#wrapped?.delete(name);
      return;
    }
    this.#wrapped ??= new Set();
    if (this.#wrapped.size < MAX_WRAPPED) this.#wrapped.add(detached(name));
  }
}
