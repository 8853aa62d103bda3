// Runs scenarios of the official conformance suite, and judges them more strictly than it does.
import { execFile } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export type Revision = "2026-07-28" | "2025-11-25";
export type Side = "server" | "client";

export interface Outcome {
  scenario: string;
  /** How many checks succeeded. */
  passed: number;
  /** The checks that the suite found not to apply. */
  skipped: string[];
  /** Failures and warnings. A scenario has passed only if there are none. */
  faults: string[];
  /** What the bridge logged, where it was the client. */
  log?: string;
}

export const ALL_SKIPPED = "Every check was skipped";

const PACKAGE = new URL(".", import.meta.resolve("@modelcontextprotocol/conformance/package.json"));
const SCENARIO_MS = 120_000;
/** The suite starts all client scenarios at once, and each is two processes. */
const CLIENTS_AT_ONCE = 7;
/** These allow the bridge a few hundred milliseconds, which a busy machine can take by itself. */
const TIMED = new Set(["server-stateless", "sse-retry"]);
const TIMED_ATTEMPTS = 3;

/** The scenarios that the suite requires for a revision. */
export function required(revision: Revision, side: Side): string[] {
  const yaml = readFileSync(new URL(`requirements/${revision}.yaml`, PACKAGE), "utf8");
  const list = new RegExp(`^${side}:\\n((?: {2}- .+\\n)+)`, "m").exec(yaml);
  if (!list) throw new Error(`The suite lists no ${side} scenarios for ${revision}`);
  return list[1].match(/\S+$/gm) ?? [];
}

/** Tests the server at `url`, or without one, the bridge as a client. */
export async function runScenarios(
  revision: Revision,
  scenarios: string[],
  url?: string,
): Promise<Outcome[]> {
  const outcomes: Outcome[] = [];
  for (const scenario of scenarios.filter((name) => TIMED.has(name))) {
    for (let attempt = 1; ; attempt++) {
      const [outcome] = await runSuite(revision, [scenario], url);
      if (outcome.faults.length > 0 && attempt < TIMED_ATTEMPTS) continue;
      outcomes.push(outcome);
      break;
    }
  }
  const rest = scenarios.filter((name) => !TIMED.has(name));
  while (rest.length > 0) {
    outcomes.push(...(await runSuite(revision, rest.splice(0, url ? rest.length : CLIENTS_AT_ONCE), url)));
  }
  return outcomes;
}

async function runSuite(revision: Revision, scenarios: string[], url?: string): Promise<Outcome[]> {
  const side: Side = url ? "server" : "client";
  const folder = mkdtempSync(join(tmpdir(), "mcp-bridge-conformance-"));
  const args = [
    ...[
      "--import",
      import.meta.resolve("./suite-hooks.mjs"),
      fileURLToPath(new URL("dist/index.js", PACKAGE)),
    ],
    ...[side, "--requirements", revision, "--output-dir", folder, "--timeout", String(SCENARIO_MS)],
    // The suite gives its command to a shell. With `exec`, its timeout reaches the driver.
    ...(url ? ["--url", url] : ["--command", 'exec "$NODE" --import tsx client-driver.ts']),
  ];
  const env = { ...process.env, NODE: process.execPath, SELECTION: JSON.stringify({ [side]: scenarios }) };
  try {
    const options = { env, cwd: new URL(".", import.meta.url), maxBuffer: Number.POSITIVE_INFINITY };
    const stderr = await new Promise<string>((resolve) => {
      execFile(process.execPath, args, options, (_error, _stdout, stderr) => resolve(stderr));
    });
    const results = new Map<string, string>();
    for (const path of readdirSync(folder, { recursive: true, encoding: "utf8" })) {
      const name = /^(.+)-\d{4}-\d\d-\d\dT[\d-]+Z$/.exec(path)?.[1];
      if (name && existsSync(join(folder, path, "checks.json"))) results.set(name, join(folder, path));
    }
    return scenarios.map((scenario) => {
      const result = results.get(url ? `server-${scenario}` : scenario);
      if (result) return judge(scenario, side, (file) => readFileSync(join(result, file), "utf8"));
      return {
        scenario,
        passed: 0,
        skipped: [],
        faults: [`The suite gave no result: ${stderr.slice(-2000)}`],
      };
    });
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

function judge(scenario: string, side: Side, read: (file: string) => string): Outcome {
  const checks: Record<string, string>[] = JSON.parse(read("checks.json"));
  const faults = checks
    .filter(({ status }) => status === "FAILURE" || status === "WARNING")
    .map(({ status, id, errorMessage, description, details }) =>
      `${status} ${id}: ${errorMessage ?? description} ${JSON.stringify(details) ?? ""}`.slice(0, 1000),
    );
  // The suite adds a check of every message against the schema, which says nothing about the scenario.
  const passed = checks.filter(
    ({ id, status }) => status === "SUCCESS" && !id.startsWith("wire-schema"),
  ).length;
  if (passed === 0 && faults.length === 0) faults.push(ALL_SKIPPED);
  const skipped = checks.filter(({ status }) => status === "SKIPPED").map(({ name }) => name);
  if (side === "server") return { scenario, passed, skipped, faults };

  // In a run of several scenarios the suite ignores how the client ended.
  const verdict = read("stdout.txt").trim();
  if (verdict !== "done") faults.push(`The driver did not finish: ${verdict}`);
  return { scenario, passed, skipped, faults, log: read("stderr.txt") };
}
