// The server behind every proxy: `main.js legacy|modern stdio|http|sse|ws`.
import { lineWriter, readLines } from "../lines.ts";
import { legacySession } from "./legacy.ts";
import { type Outlet, parse } from "./message.ts";
import { serveModern } from "./modern.ts";

const [era, transport] = process.argv.slice(2);

/** Serves a connection that carries all messages in order. */
function serve(push: Outlet["push"]): (message: Buffer) => void {
  const session = era === "modern" ? serveModern : legacySession(push);
  const outlet = { push, end: push };
  return (message) => session(parse(message), outlet);
}

if (transport === "stdio") {
  readLines(process.stdin, serve(lineWriter(process.stdout)));
} else {
  const { createServer } = await import("node:http");
  const server = createServer({ keepAliveTimeout: 60_000 });
  if (transport === "ws") {
    const { WebSocketServer } = await import("ws");
    new WebSocketServer({ server }).on("connection", (socket) => {
      const receive = serve((parts) => socket.send(parts.join("")));
      socket.on("message", receive).on("error", () => socket.terminate());
    });
  } else {
    const { httpWithSse, legacyHttp, modernHttp } = await import("./http.ts");
    const streamable = era === "modern" ? modernHttp : legacyHttp;
    server.on("request", transport === "sse" ? httpWithSse() : streamable());
  }
  server.listen(0, "127.0.0.1");
}
