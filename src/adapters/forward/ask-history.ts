import { detached } from "../../protocol/json/bytes.ts";
import { BoundedMap } from "../../runtime/collections.ts";

/**
 * - `new`: nothing is known of it.
 * - `slow`: it has let a turn pass, and has neither asked nor finished yet.
 * - `quiet`: it has finished without asking.
 * - `asker`: it has asked, or the setting `asks` names it.
 * - `excluded`: `asks` is set and does not name it.
 */
type Habit = "new" | "slow" | "quiet" | "asker" | "excluded";

/** A call works from its start to its first question, and from each answer to its next one. */
export type Leg = "start" | "answer";

export interface Tool {
  readonly method: string;
  /** All resource reads count as one tool, "resources/read". */
  readonly name: string;
}

/** With each leg, the longest that it has lasted before a question that repeated no argument. */
type Seen = { habit: Exclude<Habit, "excluded"> } & { [leg in Leg]?: number };

interface Configured {
  readonly settings: { readonly asks?: readonly string[] | undefined };
}

export const SHORTEST_TURN_MS = 250;
export const NEW_TOOL_TURN_MS = 1000;
const MAX_TOOLS = 10_000;
const MAX_NAME = 256;

/** What has been learnt about which of a server's tools and prompts ask questions, and how soon. */
export class AskHistory {
  readonly #server: Configured;
  readonly #tools = new BoundedMap<string, Seen>(MAX_TOOLS);
  readonly #others = new BoundedMap<string, Seen>(MAX_TOOLS);

  /** `asks` is read at each use, since a reload may change it. */
  constructor(server: Configured) {
    this.#server = server;
  }

  of(tool: Tool): Habit {
    const { asks } = this.#server.settings;
    if (asks) return asks.includes(tool.name) ? "asker" : "excluded";
    return this.#seen(tool)?.habit ?? "new";
  }

  mayAsk(tool: Tool): boolean {
    const habit = this.of(tool);
    return habit !== "quiet" && habit !== "excluded";
  }

  /** How soon a question must be expected that only its timing ties to its call. Undefined expects none. */
  asksWithin(tool: Tool, leg: Leg): number | undefined {
    const seen = this.#seen(tool);
    if (!seen) return leg === "start" ? NEW_TOOL_TURN_MS : undefined;
    const longest = seen[leg];
    return longest === undefined ? undefined : SHORTEST_TURN_MS + 1.5 * longest;
  }

  /** `delayMs` is left out if it is in doubt, or if the question named its call by an argument. */
  asked(tool: Tool, leg: Leg, delayMs?: number): void {
    const seen = this.#seen(tool) ?? this.#add(tool, "asker");
    seen.habit = "asker";
    if (delayMs !== undefined) seen[leg] = Math.max(seen[leg] ?? 0, delayMs);
  }

  passedTurn(tool: Tool): void {
    if (!this.#seen(tool)) this.#add(tool, "slow");
  }

  /** A call has finished without asking. Returns whether that makes its tool quiet for the first time. */
  finished(tool: Tool): boolean {
    const habit = this.of(tool);
    if (habit !== "new" && habit !== "slow") return false;
    this.#add(tool, "quiet");
    return true;
  }

  #seen(tool: Tool): Seen | undefined {
    return this.#mapOf(tool).get(tool.name.slice(0, MAX_NAME));
  }

  #add(tool: Tool, habit: Seen["habit"]): Seen {
    const seen = { habit };
    this.#mapOf(tool).set(detached(tool.name.slice(0, MAX_NAME)), seen);
    return seen;
  }

  #mapOf({ method }: Tool): Map<string, Seen> {
    return method === "tools/call" ? this.#tools : this.#others;
  }
}
