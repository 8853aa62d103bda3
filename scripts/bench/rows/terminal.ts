import type { Group } from "../row.ts";
import { CALL_COMMAND, commandResult } from "../workloads/calls.ts";
import { overDirect } from "./terms.ts";

export const terminal: Group = {
  title: "A command, beside a direct connection",
  rows: [
    {
      name: "terminal/call",
      about: "mcp-bridge call, from launch to result",
      client: "legacy stdio",
      server: "legacy stdio",
      workload: commandResult,
      setup: { command: CALL_COMMAND },
      alone: true,
      direct: true,
      samples: 9,
      targets: [overDirect("p50", 200)],
    },
  ],
};
