import { MiB } from "../programs/payloads.ts";
import type { Group } from "../row.ts";
import { calls, echo, firstAnswer, list, listening, peakUnder, transfer } from "../workloads/calls.ts";
import { atMost, FORWARD, overDirect, rateOf } from "./terms.ts";

const text = transfer({ wanted: { shape: "text", size: MiB } });
const rows = transfer({ wanted: { shape: "rows", size: 5000 } });

export const core: Group = {
  title: "A modern HTTP client on a legacy stdio server",
  rows: [
    {
      name: "core/small",
      about: "small calls, 32 connections",
      workload: calls(echo(32)),
      targets: [rateOf("mcp-proxy", 10), rateOf("byte relay", 0.7)],
    },
    {
      name: "core/serial",
      about: "small calls, one connection",
      workload: calls(echo(1)),
      targets: [rateOf("mcp-proxy", 3)],
    },
    {
      name: "core/list",
      about: "tools/list of 21 tools",
      workload: calls(list),
      targets: [rateOf("mcp-proxy", 10)],
    },
    {
      name: "core/text",
      about: "a 1 MiB text result",
      workload: calls(text),
      targets: [rateOf("mcp-proxy", 6), rateOf("byte relay", 0.75)],
    },
    {
      name: "core/rows",
      about: "5,000 rows of structured content",
      workload: calls(rows),
      targets: [rateOf("mcp-proxy", 4), rateOf("byte relay", 0.4)],
    },
    {
      name: "core/memory",
      about: "those five loads on one process",
      workload: peakUnder(echo(32), echo(1), list, text, rows),
      targets: [atMost("peak", 1 / 3, "mcp-proxy")],
    },
    {
      name: "core/start",
      about: "from start to the first answer",
      workload: firstAnswer,
      direct: true,
      samples: 5,
      targets: [atMost("p50", 1 / 1.5, "mcp-proxy"), overDirect("p50", 150)],
    },
    {
      name: "core/start-100",
      about: "100 servers, from start to listening",
      workload: listening,
      setup: { servers: 100 },
      alone: true,
      samples: 3,
      targets: [atMost("p50", 1000)],
    },
  ].map((row) => ({ ...FORWARD, ...row })),
};
