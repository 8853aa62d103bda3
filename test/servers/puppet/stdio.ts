// A puppet as a child process of the bridge.
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { fileURLToPath } from "node:url";
import { isRunning } from "../../support/processes.ts";
import type { Puppet, Session } from "./puppet.ts";

const RELAY = fileURLToPath(new URL("relay.mjs", import.meta.url));

/** With "stubborn" the process ignores EOF and SIGTERM. With "parent" it starts such a one. */
export async function serveOnStdio(puppet: Puppet, args: string[] = []) {
  const server = createServer({ noDelay: true }, (socket) => {
    let session: Session;
    let ready: Promise<unknown>;
    const take = (line: string) => {
      if (session) return void ready.then(() => puppet.take(session, line));
      session = puppet.open((text) => socket.write(`${text}\n`), {
        ...JSON.parse(line),
        socket,
        /** The other processes that were running when this one started. */
        beside: puppet.live.filter(({ pid }) => isRunning(pid)),
        /** Makes it exit with code 3, and resolves when it has. */
        crash: () => socket.end() && session.ended,
      });
      ready = Promise.resolve(puppet.script.started?.(session));
    };
    // Not readline, which from Node 24 on also ends a line at U+2028.
    let rest = "";
    socket.setEncoding("utf8").on("data", (chunk: string) => {
      const lines = chunk.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      lines.forEach(take);
    });
    socket.on("error", () => {}).on("close", () => session?.end());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const port = String((server.address() as AddressInfo).port);
  return {
    settings: { command: process.execPath, args: [RELAY, port, ...args] },
    stop() {
      server.close();
      for (const { socket } of puppet.live) socket.destroy();
    },
  };
}
