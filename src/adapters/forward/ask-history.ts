import { detached } from "../../protocol/json/bytes.ts";
import { BoundedMap } from "../../runtime/collections.ts";

/**
 * - `asker`: it has asked.
 * - `quiet`: it has finished without being given a question.
 * - `silent`: it is new, and has let one turn go by.
 * - `new`: none of these yet.
 * - `mute`: `asks` is set and does not name it.
 */
type Habit = "asker" | "quiet" | "silent" | "new" | "mute";

const MAX_TOOLS = 10_000;
const MAX_NAME = 256;

export interface Tool {
  readonly method: string;
  /** All resource reads count as one tool, "resources/read". */
  readonly name: string;
}

/** What has been learnt about which of a server's tools and prompts ask questions. */
export class AskHistory {
  readonly #asks: ReadonlySet<string> | undefined;
  readonly #tools = new BoundedMap<string, Habit>(MAX_TOOLS);
  readonly #others = new BoundedMap<string, Habit>(MAX_TOOLS);

  constructor(asks: readonly string[] | undefined) {
    this.#asks = asks && new Set(asks);
  }

  of(tool: Tool): Habit {
    if (this.#asks) return this.#asks.has(tool.name) ? "asker" : "mute";
    return this.#mapOf(tool).get(tool.name.slice(0, MAX_NAME)) ?? "new";
  }

  /** Returns whether that changed anything. An asker stays one, and only a new tool falls silent. */
  learn(tool: Tool, habit: "asker" | "quiet" | "silent"): boolean {
    const before = this.of(tool);
    if (this.#asks || before === habit || before === "asker") return false;
    if (habit === "silent" && before !== "new") return false;
    this.#mapOf(tool).set(detached(tool.name.slice(0, MAX_NAME)), habit);
    return true;
  }

  #mapOf({ method }: Tool): Map<string, Habit> {
    return method === "tools/call" ? this.#tools : this.#others;
  }
}
