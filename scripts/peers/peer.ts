// What the tables of servers and clients have in common.

export type Era = "legacy" | "modern";
export const ERAS: Era[] = ["legacy", "modern"];

export interface Command {
  command: string;
  args: string[];
  env?: Record<string, string>;
}

/** How a client reaches a server, as an entry of `mcpServers` says it. */
export type Entry = Command | { url: string };

export type Call = [tool: string, args?: object];

/** What the user answers to every form. A mock's question asks for a name. */
export const ACCEPT = { action: "accept", content: { name: "Ada" } } as const;

/** What a client shows to its model or its program: the names of the tools, and each call's result. */
export interface Seen {
  tools: string[];
  results: unknown[];
}
