import { ANNOUNCE, compiled } from "../program.ts";
import { type Contender, eraOf, transportOf } from "../row.ts";
import { serverCommand, startProxy, startServer } from "./launch.ts";

/** It translates nothing, so its server speaks the client's era. */
export const relay: Contender = {
  name: "byte relay",
  role: "ceiling",
  hasRoute: (client, server) =>
    transportOf(client) === "http" && ["stdio", "http"].includes(transportOf(server)),
  async start(trial) {
    const { row } = trial;
    const era = eraOf(row.client);
    const program =
      transportOf(row.server) === "stdio"
        ? [compiled("relay"), ...serverCommand(`${era} stdio`)]
        : [compiled("remote-relay"), await startServer({ ...trial, row: { ...row, server: `${era} http` } })];
    return startProxy(trial, [...ANNOUNCE, ...program]);
  },
};
