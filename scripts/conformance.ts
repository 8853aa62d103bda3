// Runs the official conformance suite against the built program, and prints the tallies.
// An argument that is a run's name selects that run. Any other selects the scenarios whose names contain it.
import { acceptable, CLIENT_RUNS, perform, SERVER_RUNS } from "../test/conformance/runs.ts";

const all = [...SERVER_RUNS, ...CLIENT_RUNS];
const filters = process.argv.slice(2);
const named = all.filter(({ name }) => filters.includes(name));
const parts = filters.filter((filter) => !named.some(({ name }) => name === filter));
const wanted = (scenario: string) => parts.length === 0 || parts.some((part) => scenario.includes(part));
const runs = (named.length > 0 ? named : all)
  .map((run) => ({ ...run, scenarios: run.scenarios.filter(wanted) }))
  .filter(({ scenarios }) => scenarios.length > 0);

if (runs.length === 0) {
  console.error(
    `Nothing matches ${filters.join(" ")}. The runs are: ${all.map(({ name }) => name).join(", ")}`,
  );
  process.exitCode = 2;
}

for (const run of runs) {
  const outcomes = await perform(run);
  const passed = outcomes.filter(({ faults }) => faults.length === 0);
  const checks = outcomes.reduce((sum, outcome) => sum + outcome.passed, 0);
  const tally = `${passed.length}/${outcomes.length}`.padStart(5);
  console.log(`${tally}  ${run.name.padEnd(23)} ${run.revision}  ${run.title} (${checks} checks passed)`);
  for (const { scenario, skipped, faults, log } of outcomes) {
    if (faults.length === 0 && skipped.length > 0)
      console.log(`       ${scenario}: skipped ${skipped.join(", ")}`);
    for (const fault of faults) console.log(`       ${scenario}: ${fault}`);
    if (faults.length > 0 && log) console.log(log.trimEnd().replace(/^/gm, "         | "));
  }
  if (!outcomes.every(acceptable)) process.exitCode = 1;
}
