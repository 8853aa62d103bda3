import { type Contender, transportOf } from "../row.ts";
import { serverCommand, startProxy } from "./launch.ts";

/** No proxy: the client talks to the server's own process, in the server's era. */
export const direct: Contender = {
  name: "direct",
  role: "direct",
  hasRoute: (_client, server) => transportOf(server) === "stdio",
  async start(trial) {
    const client = trial.row.server;
    const running = await startProxy(
      { ...trial, row: { ...trial.row, client } },
      serverCommand(client).slice(1),
    );
    return { ...running, client };
  },
};
