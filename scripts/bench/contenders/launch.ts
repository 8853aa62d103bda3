// Starts the two processes that every contender has: the server, and the proxy in front of it.
import { ANNOUNCE, compiled, Program } from "../program.ts";
import { eraOf, type Running, type Side, type Trial, transportOf } from "../row.ts";

export function endpoint(origin: string, side: Side): string {
  const transport = transportOf(side);
  return `${transport === "ws" ? origin.replace("http", "ws") : origin}/${transport === "sse" ? "sse" : "mcp"}`;
}

export function serverCommand(side: Side): [command: string, ...args: string[]] {
  return [process.execPath, compiled("server/main"), eraOf(side), transportOf(side)];
}

/** Starts a server that is not on stdio, and returns its URL. */
export async function startServer({ row, scope }: Trial): Promise<string> {
  const args = [...ANNOUNCE, ...serverCommand(row.server).slice(1)];
  const server = new Program(scope, "The server", args, row.setup?.streams ? { STREAMS: "1" } : {});
  return endpoint(await server.origin(), row.server);
}

/** `args` are Node's. */
export async function startProxy({ row, scope, folder }: Trial, args: readonly string[]): Promise<Running> {
  const collection =
    row.workload.needs === "collection" ? ["--expose-gc", "--import", compiled("collect")] : [];
  const program = new Program(scope, "The proxy", [...collection, ...args], { HOME: folder });
  return { programs: [program], origin: transportOf(row.client) === "stdio" ? "" : await program.origin() };
}
