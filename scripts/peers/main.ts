// Compares real servers and clients through the bridge with a direct connection, and prints the tables of
// docs/compatibility.md. An argument selects the server of that name, or else the rows
// whose names contain it.

import { mkdirSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import PQueue from "p-queue";
import { CLIENTS } from "./clients.ts";
import type { Findings } from "./compare.ts";
import { CACHE, install } from "./install.ts";
import { PAIRINGS } from "./pairings.ts";
import { markdown, type Table, unexplained } from "./report.ts";
import { runInSandbox } from "./sandbox.ts";
import { SERVERS } from "./servers.ts";

const TRIAL = fileURLToPath(new URL("trial.ts", import.meta.url));
const LOGS = join(CACHE, "logs");
const COMPARED = ["lists", "calls", "state", "questions", "processes"];

const filters = process.argv.slice(2).map((filter) => filter.toLowerCase());
const wanted = (name: string) =>
  filters.length === 0 ||
  filters.some((filter) => (filter in SERVERS ? name === filter : name.toLowerCase().includes(filter)));
const selected = [
  { subject: "server", all: SERVERS, columns: ["era", ...COMPARED, "setting"] },
  { subject: "client", all: CLIENTS, columns: ["era", ...COMPARED] },
  { subject: "together", all: PAIRINGS, columns: ["calls", "processes", "setting"] },
]
  .map(({ all, ...table }) => ({ ...table, names: Object.keys(all).filter(wanted) }))
  .filter(({ names }) => names.length > 0);

if (selected.length === 0) {
  console.error(`No server or client matches ${filters.join(" ")}`);
  process.exit(2);
}

install();
mkdirSync(LOGS, { recursive: true });
// A trial spends some of its time waiting for processes to end, so there is room for one more.
const queue = new PQueue({ concurrency: availableParallelism() + 1 });
const tables = selected.map(async ({ names, ...table }): Promise<Table> => {
  const rows = names.map((name) =>
    queue.add(async (): Promise<Table["rows"][0]> => [name, await tryRow(name)]),
  );
  return { ...table, rows: await Promise.all(rows) };
});
console.log(markdown(await Promise.all(tables)));

async function tryRow(name: string): Promise<Findings | undefined> {
  const log = join(LOGS, `${name.replace(/\W+/g, "-").replace(/^-|-$/g, "")}.log`);
  function fail(...lines: string[]) {
    console.error([`✗ ${name}: see ${log}`, ...lines.map((line) => line.slice(0, 600))].join("\n    "));
    process.exitCode = 1;
  }
  try {
    const { stdout, stderr } = await runInSandbox(TRIAL, [name]);
    writeFileSync(log, `${stderr}\n${stdout}\n`);
    const findings: Findings = JSON.parse(stdout);
    const faults = unexplained(findings).map((difference) => JSON.stringify(difference));
    if (faults.length > 0) fail(...faults.slice(0, 5));
    else console.error(`✓ ${name}`);
    return findings;
  } catch (error) {
    writeFileSync(log, String(error));
    fail("The trial broke off.");
  }
}
