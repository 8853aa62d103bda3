import type { Group } from "../row.ts";
import { core } from "./core.ts";
import { features } from "./features.ts";
import { growth } from "./growth.ts";
import { memory } from "./memory.ts";
import { merged } from "./merged.ts";
import { operation } from "./operation.ts";
import { payloads, remotePayloads } from "./payloads.ts";
import { routes } from "./routes.ts";
import { terminal } from "./terminal.ts";
import { turns } from "./turns.ts";

const GROUPS = [
  core,
  payloads,
  remotePayloads,
  ...routes,
  features,
  turns,
  merged,
  terminal,
  operation,
  memory,
  growth,
];

/** The rows whose names hold a filter, with those that their targets refer to. */
export function select(filters: readonly string[]): Group[] {
  const chosen = GROUPS.flatMap(({ rows }) => rows).filter(
    ({ name }) => filters.length === 0 || filters.some((filter) => name.includes(filter)),
  );
  const baselines = chosen.flatMap(({ targets = [] }) =>
    targets.map(({ of }) => typeof of === "object" && of.row),
  );
  return GROUPS.map(({ title, rows }) => ({
    title,
    rows: rows.filter((row) => chosen.includes(row) || baselines.includes(row.name)),
  })).filter(({ rows }) => rows.length > 0);
}
