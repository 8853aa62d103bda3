// A puppet on Streamable HTTP: with sessions as a legacy server, and without as a modern one.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import type { Puppet, Session } from "./puppet.ts";

const STREAM = { "content-type": "text/event-stream" };

export async function serveOnHttp(puppet: Puppet) {
  const sessions = new Map<unknown, Session>();
  const stateless = { number: "http" };
  const server = createServer((request, response) => void serve(request, response).catch(() => {}));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;

  const remote = {
    settings: { url: `http://127.0.0.1:${port}/mcp` },
    /** If set, every request gets this status and an HTML page. */
    outage: undefined as number | undefined,
    /** The status for a session that it does not know. */
    unknownSession: 404,
    /** Forgets its sessions, and leaves their streams open. */
    forget() {
      for (const session of sessions.values()) session.end();
      sessions.clear();
    },
    async stop() {
      remote.forget();
      if (!server.listening) return;
      server.close().closeAllConnections();
      await once(server, "close");
    },
    start: () => once(server.listen(port, "127.0.0.1"), "listening"),
  };

  async function serve(request: IncomingMessage, response: ServerResponse) {
    const { method, headers } = request;
    const body = await text(request);
    if (remote.outage) return response.writeHead(remote.outage, { "content-type": "text/html" }).end("<p>");
    const message = method === "POST" ? JSON.parse(body) : {};
    const id = headers["mcp-session-id"];
    const { era = "legacy" } = puppet.script;
    let session = sessions.get(id);
    if (message.method === "initialize" && era !== "modern") session = open(response);
    else if (id === undefined && era !== "legacy") session = stateless;
    else if (id === undefined) return refuse(response, 400, "Bad Request: Server not initialized");
    if (!session) return refuse(response, remote.unknownSession, "Bad Request: No valid session ID provided");

    if (method === "GET") {
      session.stream = response.writeHead(200, STREAM);
      response.flushHeaders();
    } else if (method === "DELETE") {
      sessions.delete(id);
      session.end();
      response.end();
    } else if (message.method && "id" in message) {
      const write = (data: string, last?: boolean) => {
        if (!response.headersSent) response.writeHead(200, STREAM);
        response[last ? "end" : "write"](`data: ${data}\n\n`);
      };
      const left = new Promise((resolve) => response.on("close", resolve));
      const refuse = (status: number) => response.writeHead(status).end();
      puppet.take(session, body, write, { headers, left, cut: () => response.destroy(), refuse });
    } else {
      response.writeHead(202).end();
      puppet.take(session, body, session.write, { headers });
    }
  }

  function open(response: ServerResponse) {
    const id = randomUUID();
    const session = puppet.open((data) => session.stream.write(`data: ${data}\n\n`));
    sessions.set(id, session);
    response.setHeader("mcp-session-id", id);
    return session;
  }

  return remote;
}

function refuse(response: ServerResponse, status: number, message: string) {
  response.writeHead(status, { "content-type": "application/json" });
  response.end(JSON.stringify({ jsonrpc: "2.0", id: null, error: { code: -32000, message } }));
}
