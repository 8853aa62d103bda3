import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { provision } from "../../../test/support/provision.ts";
import type { Client, Params } from "../client/client.ts";
import type { Running, Trial } from "../row.ts";
import type { Load } from "./measure.ts";

const SCRIPT = fileURLToPath(new URL("wrk.lua", import.meta.url));

/** All of wrk's ids are as wide as this one, so `Content-Length` stays right. */
const PLACEHOLDER = 999_999_999_999;
const IDS_PER_RUN = 100_000_000;
let lastId = 100_000_000_000;

export interface WrkRequests {
  readonly method: string;
  /** Sent in turn. */
  readonly params: readonly Params[];
  /** The headers of each caller that takes a turn, in place of the client's own. */
  readonly callers?: Running["callers"];
  readonly connections: number;
  /** What every reply must hold, and its least length. */
  readonly marker: string;
  readonly bytes: number;
}

export function findWrk(): Promise<string> {
  return provision("wrk", { debian: "wrk", conda: "wrk" });
}

export function wrkLoad(
  { scope, folder }: Trial,
  proxy: Running,
  client: Client,
  requests: WrkRequests,
): Load {
  const { method, params, callers = [{}], connections, marker, bytes } = requests;
  const file = join(folder, "requests");
  const raw = callers.flatMap((caller) =>
    params.map((each) => client.rawRequest(PLACEHOLDER, method, each, caller)),
  );
  writeFileSync(file, raw.map((request) => `${request}\0`).join(""));

  return async (seconds) => {
    lastId += IDS_PER_RUN;
    const options = ["-t", 1, "-c", connections, "-d", seconds, "--timeout", 60, "-s", SCRIPT, proxy.origin];
    const args = [...options, "--", file, PLACEHOLDER, lastId, marker, bytes].map(String);
    const running = promisify(execFile)(await findWrk(), args);
    scope.defer(() => running.child.kill());

    const { stdout } = await running;
    const [, summary = "", example] = /^(\{"calls".*?)\n(.*)/ms.exec(stdout) ?? [];
    const { wrong, broken, ...sample } = JSON.parse(summary);
    if (wrong > 0) throw new Error(`${wrong} of ${sample.calls} replies were wrong, such as: ${example}`);
    if (broken > 0) throw new Error(`${broken} connections broke`);
    return sample;
  };
}
