// The other bridges, each with its logs off and the fastest options that keep the protocol.
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { join as shellJoin } from "shlex";
import { ANNOUNCE } from "../program.ts";
import { type Contender, eraOf, type Trial, transportOf } from "../row.ts";
import { serverCommand, startProxy, startServer } from "./launch.ts";

const FOLDER = fileURLToPath(new URL("../peers", import.meta.url));

const manifest = (...path: string[]) => join(FOLDER, ...path, "package.json");
const read = (file: string) => JSON.parse(readFileSync(file, "utf8"));

export const PEER_VERSIONS: Record<string, string> = read(manifest()).dependencies;

export function installPeers(): void {
  const installed = Object.entries(PEER_VERSIONS).every(([name, version]) => {
    const file = manifest("node_modules", name);
    return existsSync(file) && read(file).version === version;
  });
  if (installed) return;
  execFileSync("npm", ["ci", "--ignore-scripts", "--no-audit", "--no-fund"], {
    cwd: FOLDER,
    stdio: [0, 2, 2],
  });
}

function peer(
  name: string,
  hasRoute: Contender["hasRoute"],
  args: (trial: Trial) => Promise<string[]>,
): Contender {
  const bin = join(FOLDER, "node_modules", ".bin", name);
  const start = async (trial: Trial) => startProxy(trial, [...ANNOUNCE, bin, ...(await args(trial))]);
  return { name, role: "peer", hasRoute, start };
}

const mcpProxy = peer(
  "mcp-proxy",
  (client, server) => ["http", "sse"].includes(transportOf(client)) && transportOf(server) === "stdio",
  async ({ row: { client, server } }) => [
    ...["--host", "127.0.0.1", "--no-eventStore", "--upstreamProtocol", eraOf(server)],
    ...["--server", client === "legacy sse" ? "sse" : "stream", "--gracefulShutdownTimeout", "100"],
    ...["--", ...serverCommand(server)],
  ],
);

const mcpRemote = peer(
  "mcp-remote",
  (client, server) => client === "legacy stdio" && ["http", "sse"].includes(transportOf(server)),
  async (trial) => [
    ...[await startServer(trial), "--silent", "--no-oauth", "--allow-http"],
    ...["--transport", `${transportOf(trial.row.server)}-only`],
    ...(eraOf(trial.row.server) === "modern" ? ["--protocol", "auto"] : []),
  ],
);

/** It changes the transport, and never the era. */
const supergateway = peer(
  "supergateway",
  (client, server) =>
    client === "legacy stdio"
      ? server === "legacy http" || server === "legacy sse"
      : client !== "modern stdio" && server === `${eraOf(client)} stdio`,
  async (trial) => {
    const { client, server } = trial.row;
    const name = (transport: string) => (transport === "http" ? "streamableHttp" : transport);
    const input =
      transportOf(server) === "stdio" ? shellJoin(serverCommand(server)) : await startServer(trial);
    return [
      ...[`--${name(transportOf(server))}`, input, "--outputTransport", name(transportOf(client))],
      ...["--stateful", "--logLevel", "none"],
      ...(transportOf(client) === "ws" ? ["--messagePath", "/mcp"] : []),
    ];
  },
);

export const PEERS = [mcpProxy, mcpRemote, supergateway];
