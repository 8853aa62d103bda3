import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { Agent } from "undici";
import type { Contender, Figures, Row } from "./row.ts";
import { Scope } from "./scope.ts";

export interface TrialOptions {
  readonly seconds: number;
  readonly warmUpSeconds: number;
  readonly profileFolder: string | undefined;
  readonly signal: AbortSignal;
}

/** Runs a row through a fresh process of one contender. Nothing of it is left running afterwards. */
export function runTrial(row: Row, contender: Contender, options: TrialOptions): Promise<Figures> {
  const { warmUpSeconds, profileFolder, signal } = options;
  const seconds = row.brief ? Math.ceil(options.seconds / 2) : options.seconds;
  const scope = new Scope();
  return scope.run(async () => {
    const interrupt = () => scope.fail(signal.reason);
    signal.addEventListener("abort", interrupt);
    scope.defer(() => signal.removeEventListener("abort", interrupt));

    const limit = 90 + 10 * (seconds + warmUpSeconds);
    const deadline = setTimeout(() => scope.fail(new Error(`No result within ${limit} s`)), limit * 1000);
    scope.defer(() => clearTimeout(deadline));

    const folder = mkdtempSync(join(tmpdir(), "mcp-bridge-bench-"));
    scope.defer(() => rmSync(folder, { recursive: true, force: true }));

    const profiles = profileFolder ?? (row.workload.needs === "profile" ? folder : undefined);
    const profile = profiles && resolve(profiles, `${row.name.replaceAll("/", "-")}.cpuprofile`);

    const dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0 });
    const trial = { row, scope, seconds, warmUpSeconds, folder, profile, dispatcher };
    scope.defer(() => dispatcher.destroy());
    return row.workload.run(trial, await contender.start(trial));
  });
}
