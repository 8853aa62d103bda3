import { detached } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { toolPages } from "../../protocol/tool-list.ts";
import { legacyToolResult } from "../../protocol/translate/to-legacy-content.ts";
import { legacyTools } from "../../protocol/translate/to-legacy-tools.ts";
import type { Scope } from "../../runtime/scope.ts";
import type { Requester } from "./requester.ts";

const MAX_WRAPPED = 10_000;

/** Keeps a tool's results in the shape of the output schema that the client was given for it. */
export class ToolShapes {
  readonly #requester: Requester;
  readonly #tasks: boolean;
  /** The tools whose output schemas the client was given inside a wrapper. */
  #wrapped: Set<string> | undefined;
  /** The list has been seen to its end. */
  #listed = false;

  constructor(requester: Requester, tasks: boolean) {
    this.#requester = requester;
    this.#tasks = tasks;
  }

  list(page: Fields): Fields {
    const tools = legacyTools(page.get("tools"), this.#tasks, (name, wrapped) => this.#note(name, wrapped));
    this.#listed ||= page.string("nextCursor") === undefined;
    return page.with({ tools });
  }

  /**
   * Whether only the list can tell if this result must be wrapped. Any value but an object always is. An object is
   * wrapped only if its schema was, as one for "an object or null" would be.
   */
  inDoubt(result: Fields): boolean {
    return !this.#listed && result.get("structuredContent")?.startsWith("{") === true;
  }

  /** Reads the list for a client that has not, since it may know the schemas from an earlier session. */
  async learn(call: Scope): Promise<void> {
    try {
      for await (const page of toolPages((params) => this.#requester.send("tools/list", params, call)))
        this.list(page);
    } catch {
      // The call has its result, and must not fail for the list's sake.
      call.throwIfAborted();
    }
    this.#listed = true;
  }

  result(name: string | undefined, result: Fields): Fields {
    return legacyToolResult(result, this.#requester.features, this.#wrapped?.has(name ?? "") ?? false);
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
