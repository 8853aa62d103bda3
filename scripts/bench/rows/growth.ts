// Pairs of rows, of which the second has ten times as much of one thing as the first.
import type { Group, Row, Setup } from "../row.ts";
import { type Call, echo, listOf, search } from "../workloads/calls.ts";
import { firstUse } from "../workloads/growth.ts";
import { atMost, FORWARD, tenfold } from "./terms.ts";

interface Use {
  readonly setup: Setup;
  readonly first: readonly (() => Call)[];
  readonly later: () => Call;
}

const call = echo(1);
/** The rules leave a caller only some of the tools. */
const filteredList = (): Call => ({ ...listOf(0)(), isRight: ({ tools }) => tools?.[0]?.name === "echo" });

function pair(thing: string, fewer: number, about: string, useAt: (count: number) => Use): Row[] {
  const name = (count: number) => `growth/${thing}-${count}`;
  const row = (count: number): Row => {
    const { setup, first, later } = useAt(count);
    return {
      ...FORWARD,
      name: name(count),
      about,
      setup,
      workload: firstUse(first, later),
      alone: true,
      brief: true,
    };
  };
  const more = (["launch", "total", "held"] as const).map((figure) =>
    atMost(figure, 10, { row: name(fewer) }),
  );
  return [row(fewer), { ...row(10 * fewer), targets: [...tenfold(name(fewer)), ...more] }];
}

export const growth: Group = {
  title: "Ten times the servers, tools, callers or rules",
  rows: [
    ...pair("servers", 10, "the first merged list, at 20 tools a server; then a call", (servers) => ({
      setup: { catalog: { servers, tools: 20 * servers } },
      first: [listOf(21 * servers)],
      later: call,
    })),
    ...pair("tools", 500, "the first merged list of five servers; then a call", (tools) => ({
      setup: { catalog: { servers: 5, tools } },
      first: [listOf(tools)],
      later: call,
    })),
    ...pair("search", 500, "the first search of that many tools; then another", (tools) => ({
      setup: { catalog: { servers: 5, tools, search: true } },
      first: [search],
      later: search,
    })),
    ...pair("callers", 200, "each one's first merged list of 150 tools and call; then a call", (callers) => ({
      setup: { auth: "jwt", crowd: { callers, rules: 0 }, catalog: { servers: 3, tools: 150 } },
      first: [listOf(150), call],
      later: call,
    })),
    ...pair("rules", 100, "the first filtered list of each of 200 callers; then another", (rules) => ({
      setup: { auth: "jwt", crowd: { callers: 200, rules }, catalog: { servers: 3, tools: 150 } },
      first: [filteredList],
      later: filteredList,
    })),
  ],
};
