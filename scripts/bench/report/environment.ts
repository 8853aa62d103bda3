import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { availableParallelism, cpus, release, totalmem, type } from "node:os";
import { PEER_VERSIONS } from "../contenders/peers.ts";

/** The first version number that a program prints, if it is there. */
function versionOf(program: string): string | undefined {
  return /\d+\.\d+\.\d+/.exec(spawnSync(program, ["--version"], { encoding: "utf8" }).stdout ?? "")?.[0];
}

export function describeEnvironment(wrk: string) {
  const { version } = JSON.parse(readFileSync(new URL("../../../package.json", import.meta.url), "utf8"));
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  const versions: Record<string, string | undefined> = {
    "mcp-bridge": version,
    ...PEER_VERSIONS,
    Node: process.versions.node,
    wrk: versionOf(wrk),
    Redis: versionOf("redis-server"),
  };
  return {
    hardware: `${availableParallelism()} cores of ${cpus()[0]?.model}, ${memory}, ${type()} ${release()}`,
    versions,
  };
}
