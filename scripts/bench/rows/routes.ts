// Small calls for each pair of eras: every client transport on a stdio server, and every
// other server transport behind the client that is usual for it.
import { PEERS } from "../contenders/peers.ts";
import { type Group, type Side, type Target, transportOf } from "../row.ts";
import { calls, echo } from "../workloads/calls.ts";
import { rateOf, THREE_TIMES } from "./terms.ts";

type Route = [client: Side, server: Side, target?: Target];

function group(name: string, title: string, routes: Route[]): Group {
  const rows = routes.map(([client, server, target = THREE_TIMES]) => ({
    name: `${name}/${transportOf(client)}-${transportOf(server)}`,
    about: `${client} client, ${server} server`,
    client,
    server,
    workload: calls(echo(32)),
    brief: true,
    targets: [
      ...(PEERS.some((peer) => peer.hasRoute(client, server)) ? [target] : []),
      ...([client, server].every((side) => transportOf(side) === "http") ? [rateOf("byte relay", 0.85)] : []),
    ],
  }));
  return { title, rows };
}

export const routes = [
  group("forward", "Other transports: modern client, legacy server", [
    ["modern stdio", "legacy stdio"],
    ["modern ws", "legacy stdio"],
    ["modern http", "legacy http"],
    ["modern http", "legacy sse"],
    ["modern http", "legacy ws"],
  ]),
  group("reverse", "Legacy client, modern server", [
    ["legacy stdio", "modern http", rateOf("mcp-remote", 3)],
    ["legacy stdio", "modern stdio"],
    ["legacy http", "modern stdio"],
    ["legacy sse", "modern stdio"],
    ["legacy ws", "modern stdio"],
    ["legacy http", "modern http"],
    ["legacy http", "modern ws"],
  ]),
  group("legacy", "Legacy on both sides", [
    ["legacy http", "legacy stdio", rateOf("best peer", 5)],
    ["legacy stdio", "legacy stdio"],
    ["legacy sse", "legacy stdio"],
    ["legacy ws", "legacy stdio"],
    ["legacy stdio", "legacy http"],
    ["legacy stdio", "legacy sse"],
    ["legacy http", "legacy http"],
    ["legacy http", "legacy ws"],
  ]),
  group("modern", "Modern on both sides", [
    ["modern http", "modern stdio"],
    ["modern stdio", "modern stdio"],
    ["modern ws", "modern stdio"],
    ["modern http", "modern http"],
    ["modern http", "modern ws"],
  ]),
];
