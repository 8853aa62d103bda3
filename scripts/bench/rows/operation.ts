// What a deployment adds. Each baseline runs just before the rows that are compared with it.
import type { Group, Row, Setup, Target } from "../row.ts";
import { calls, echo } from "../workloads/calls.ts";
import { crowdCalls } from "../workloads/crowd.ts";
import { telemetryShare } from "../workloads/telemetry.ts";
import { atMost, FORWARD, rateOf } from "./terms.ts";

const workload = calls(echo(32));

function row(name: string, about: string, setup: Setup, ...targets: Target[]): Row {
  return { ...FORWARD, name, about, workload, setup, alone: true, targets };
}

export const operation: Group = {
  title: "Redis, authentication and telemetry, on small calls",
  rows: [
    row("redis/none", "without Redis", {}),
    row(
      "redis/owner",
      "on the replica that owns the session",
      { replica: "owner" },
      rateOf({ row: "redis/none" }, 0.9),
    ),
    {
      ...row(
        "redis/relayed",
        "on another replica; CPU and memory of both",
        { replica: "other" },
        rateOf("mcp-proxy", 3),
      ),
      alone: false,
    },
    row("auth/none", "anonymous", {}),
    row("auth/token", "a bearer token", { auth: "token" }, rateOf({ row: "auth/none" }, 0.85)),
    row("auth/jwt", "an RS256 JWT", { auth: "jwt" }, rateOf({ row: "auth/none" }, 0.85)),
    {
      ...row("access/none", "2,000 callers with JWTs", { auth: "jwt", crowd: { callers: 2000, rules: 0 } }),
      workload: crowdCalls,
    },
    {
      ...row(
        "access/rules",
        "the same, under 100 rules",
        { auth: "jwt", crowd: { callers: 2000, rules: 100 } },
        rateOf({ row: "access/none" }, 0.9),
      ),
      workload: crowdCalls,
    },
    row("audit/none", "no audit log, and the page closed", {}),
    row(
      "audit/on",
      "an audit log, and the page open",
      { watched: { payloads: false } },
      rateOf({ row: "audit/none" }, 0.85),
    ),
    row("audit/payloads", "the same, with payloads", { watched: { payloads: true } }),
    row("telemetry/silent", "no logs and no scrapes", { silent: true }),
    row(
      "telemetry/default",
      "default logs, a scrape each second",
      { scraped: true },
      rateOf({ row: "telemetry/silent" }, 0.95),
    ),
    {
      ...row(
        "telemetry/share",
        "the same, under the CPU profiler",
        { scraped: true },
        atMost("telemetry", 5),
      ),
      workload: telemetryShare(workload),
    },
  ],
};
