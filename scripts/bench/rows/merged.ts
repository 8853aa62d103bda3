import type { Group, Row } from "../row.ts";
import { calls, echo, listOf, search } from "../workloads/calls.ts";
import { atMost, FORWARD, rateOf } from "./terms.ts";

const longList = listOf(540);

const rows: Omit<Row, "client" | "server">[] = [
  { name: "merged/none", about: "small calls at a server's own path", workload: calls(echo(32)) },
  {
    name: "merged/call",
    about: "small calls to one of three merged servers",
    workload: calls(echo(32)),
    setup: { catalog: { servers: 3, tools: 60 } },
    targets: [rateOf({ row: "merged/none" }, 0.9)],
  },
  {
    name: "merged/list-none",
    about: "one server's list of 540 tools",
    workload: calls(longList),
    setup: { catalog: { servers: 1, tools: 540 } },
  },
  {
    name: "merged/list",
    about: "the merged list of six servers' 540 tools",
    workload: calls(longList),
    setup: { catalog: { servers: 6, tools: 540 } },
    targets: [rateOf({ row: "merged/list-none" }, 1)],
  },
  {
    name: "merged/search",
    about: "a search of 5,000 tools, one at a time",
    workload: calls(search),
    setup: { catalog: { servers: 5, tools: 5000, search: true } },
    targets: [atMost("p50", 5)],
  },
];

export const merged: Group = {
  title: "Merged endpoints",
  rows: rows.map((row) => ({ ...FORWARD, ...row, alone: true })),
};
