// The ledger server over Streamable HTTP, in the soak's own process. It checks whose token each request has.

import { randomUUID } from "node:crypto";
import { WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/webStandardStreamableHttp.js";
import { openLedgerSession } from "../../test/servers/ledger-session.mjs";
import type { Books, Wire } from "./books.ts";

/** Gives what `protect` takes. `owner` is the subject of the request's token. */
export function remoteLedger(era: "legacy" | "modern", file: string, books: Books) {
  const sessions = new Map<string, { owner?: string; transport: WebStandardStreamableHTTPServerTransport }>();

  function open(owner: string | undefined, send: (message: Wire, call: Wire) => unknown) {
    const { receive, close } = openLedgerSession({
      era,
      file,
      owner,
      send(message: Wire, call: Wire) {
        send({ jsonrpc: "2.0", ...message }, call);
        return true;
      },
    });
    function check(message: Wire) {
      const key = message.params?.arguments?.key;
      books.check(
        !key || key.startsWith(`${owner}-`),
        `${key} reached its server with the token of ${owner}`,
      );
      receive(message);
    }
    return { receive: check, close };
  }

  async function legacy(request: Request, owner?: string) {
    const id = request.headers.get("mcp-session-id");
    if (id !== null) {
      const session = sessions.get(id);
      if (!session) return new Response(null, { status: 404 });
      books.check(session.owner === owner, `A session of ${session.owner} got the token of ${owner}`);
      return session.transport.handleRequest(request);
    }
    const transport = new WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, { owner, transport }),
      onsessionclosed: (id) => void sessions.delete(id),
    });
    // It rejects if the bridge has left the request's stream.
    const { receive, close } = open(owner, (message, relatedRequestId) =>
      transport.send(message, { relatedRequestId }).catch(() => {}),
    );
    Object.assign(transport, { onmessage: receive, onclose: close });
    return transport.handleRequest(request);
  }

  async function modern(request: Request, owner?: string) {
    if (request.method !== "POST") return new Response(null, { status: 405 });
    const message = await request.json();
    let events: ReadableStreamDefaultController | undefined;
    const { receive, close } = open(owner, (message) => {
      events?.enqueue(`data: ${JSON.stringify(message)}\n\n`);
      if (!message.method) events?.close();
    });
    const body = new ReadableStream({
      start(controller) {
        events = controller;
        receive(message);
      },
      cancel() {
        events = undefined;
        close();
      },
    });
    return new Response(body, { headers: { "content-type": "text/event-stream" } });
  }

  return { legacy, modern }[era];
}
