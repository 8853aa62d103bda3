// Runs the benchmark: Markdown on stdout, progress on stderr. Needs Linux, for /proc.

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { InvalidArgumentError, program } from "commander";
import { bridge } from "./contenders/bridge.ts";
import { direct } from "./contenders/direct.ts";
import { installPeers, PEERS } from "./contenders/peers.ts";
import { relay } from "./contenders/relay.ts";
import { describeEnvironment } from "./report/environment.ts";
import { formatGroup } from "./report/markdown.ts";
import { type Entry, judge } from "./report/results.ts";
import { select } from "./rows/select.ts";
import { runRows } from "./run.ts";
import { findWrk } from "./workloads/wrk.ts";

function wholeNumber(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError("It must be a whole number, 1 or more.");
  return Number(text);
}

program
  .name("npm run bench --")
  .argument("[filters...]", "run the rows whose names hold one of these, and the rows they are compared with")
  .option("--seconds <n>", "length of a measurement; half for payloads and routes", wholeNumber, 2)
  .option("--warm-up <n>", "the most seconds of the same load before it", wholeNumber, 5)
  .option("--repeats <n>", "run everything this often, in turn, and report medians", wholeNumber, 1)
  .option("--only-bridge", "leave out the peers and the byte relay")
  .option("--no-peers", "leave out the peers alone")
  .option("--profile <dir>", "run the bridge under --cpu-prof, with one file for each row")
  .option("--json <file>", "write the results there too")
  .option("--list", "name the rows, and run nothing")
  .parse();

const { seconds, warmUp, repeats, onlyBridge, peers, profile, json, list } = program.opts();
const groups = select(program.args);
const rows = groups.flatMap((group) => group.rows);
if (rows.length === 0) program.error(`No row's name holds ${program.args.join(" or ")}. --list names them.`);
if (list) {
  for (const { name, about } of rows) console.log(name.padEnd(24) + about);
  process.exit();
}
if (process.platform !== "linux")
  program.error("The benchmark reads CPU time and memory from Linux's /proc.");

execFileSync("npx", ["tsc", "-p", fileURLToPath(new URL("programs", import.meta.url))], { stdio: [0, 2, 2] });
if (peers && !onlyBridge) installPeers();
const environment = describeEnvironment(await findWrk());

const interruption = new AbortController();
for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => interruption.abort());
const options = {
  seconds,
  warmUpSeconds: warmUp,
  repeats,
  profileFolder: profile,
  signal: interruption.signal,
};

const versions = Object.entries(environment.versions).filter(([, version]) => version);
console.log(`# Benchmark

${environment.hardware}. ${versions.map((pair) => pair.join(" ")).join(", ")}.

Each figure is from a fresh process${repeats > 1 ? `, as the median of ${repeats} runs` : ""}: up to ${warmUp} s of warm-up, then ${seconds} s (half for payloads and routes).
Load, proxy and server share the machine; CPU and memory are the proxy's alone. A row leaves out the
peers that lack its transports or eras, and all of them if it compares the bridge with itself.
The byte relay has HTTP clients only, on stdio and HTTP servers.
`);

const entries: Entry[] = [];
for (const group of groups) {
  entries.push(
    ...(await runRows(
      group.rows,
      onlyBridge ? [bridge, direct] : [bridge, ...(peers ? PEERS : []), relay, direct],
      options,
    )),
  );
  if (interruption.signal.aborted) process.exit(130);
  console.log(formatGroup(group, entries));
}

const targets = rows.flatMap((row) => judge(row, entries));
const tally = (verdict: string) =>
  `${targets.filter((target) => target.verdict === verdict).length} ${verdict}`;
console.log(`Targets: ${["met", "missed", "not measured"].map(tally).join(", ")}.`);

if (json) {
  const results = { ...environment, seconds, warmUpSeconds: warmUp, repeats, entries, targets };
  writeFileSync(json, `${JSON.stringify(results, null, 2)}\n`);
}
process.exitCode = entries.some(({ role, outcome }) => role === "bridge" && outcome.kind === "failed")
  ? 1
  : 0;
