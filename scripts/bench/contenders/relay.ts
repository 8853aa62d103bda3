import { ANNOUNCE, compiled } from "../program.ts";
import { type Contender, eraOf, transportOf } from "../row.ts";
import { serverCommand, startProxy } from "./launch.ts";

/** It translates nothing, so its server speaks the client's era. */
export const relay: Contender = {
  name: "byte relay",
  role: "ceiling",
  hasRoute: (client, server) => transportOf(client) === "http" && transportOf(server) === "stdio",
  start: (trial) =>
    startProxy(trial, [...ANNOUNCE, compiled("relay"), ...serverCommand(`${eraOf(trial.row.client)} stdio`)]),
};
