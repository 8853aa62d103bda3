// The official SDK's server behind OAuth. Its tool "write" needs the scope "write", and the rest "read".
// The tool "whoami" gives the subject of the token.

import { randomUUID } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { pipeline, Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { McpServer as LegacyServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/webStandardStreamableHttp.js";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { serve } from "./authorization-server.ts";

export type ProtectedServer = Awaited<ReturnType<typeof startProtectedServer>>;

const METADATA_PATH = "/.well-known/oauth-protected-resource/mcp";

/** The mock authorization server, or the real one. */
interface TokenIssuer {
  issuer: string;
  introspect(token: string): TokenFacts | undefined | Promise<TokenFacts | undefined>;
}
type TokenFacts = { resource: unknown; scope: string; subject?: string };

const INFO = { name: "protected", version: "1.0.0" };

function withTools(server, subject: string | undefined) {
  for (const name of ["read", "write"]) {
    server.registerTool(name, {}, () => ({ content: [{ type: "text", text: `${name} done` }] }));
  }
  server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text: String(subject) }] }));
  return server;
}

const modern = (request: Request, subject?: string) =>
  createMcpHandler(() => withTools(new McpServer(INFO), subject)).fetch(request);

/** The v1 SDK's server. A session is its opener's, and nobody else may use it. */
function legacySessions() {
  const sessions = new Map<
    string,
    { subject?: string; transport: WebStandardStreamableHTTPServerTransport }
  >();
  return async (request: Request, subject?: string) => {
    const id = request.headers.get("mcp-session-id");
    if (id !== null) {
      const session = sessions.get(id);
      return session && session.subject === subject
        ? session.transport.handleRequest(request)
        : new Response(null, { status: 404 });
    }
    const transport = new WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, { subject, transport }),
    });
    await withTools(new LegacyServer(INFO), subject).connect(transport);
    return transport.handleRequest(request);
  };
}

/** Without an authorization server, it refuses everything and offers no OAuth. */
export function startProtectedServer(authorizationServer?: TokenIssuer, era = "modern") {
  return protect(era === "modern" ? modern : legacySessions(), authorizationServer);
}

/** Serves any MCP server behind OAuth. `handle` gets the requests that have a good token, with its subject. */
export async function protect(
  handle: (request: Request, subject?: string) => Promise<Response>,
  authorizationServer?: TokenIssuer,
) {
  /** A test may change these at any time. */
  const behaviour = { authorizationServer, refusesAll: false, metadata: {} as Record<string, unknown> };
  const seen: IncomingHttpHeaders[] = [];
  /** The responses that stay open for notifications. */
  const streams = new Set<unknown>();

  function refusal(token: TokenFacts | undefined, scope: string) {
    if (!behaviour.authorizationServer) return new Response("Who are you?", { status: 401 });
    const challenge = `Bearer scope="${scope}", resource_metadata="${origin}${METADATA_PATH}"`;
    if (token?.resource !== url || behaviour.refusesAll) {
      return new Response(null, { status: 401, headers: { "WWW-Authenticate": challenge } });
    }
    if (token.scope.split(" ").includes(scope)) return undefined;
    const headers = { "WWW-Authenticate": `${challenge}, error="insufficient_scope"` };
    return new Response(null, { status: 403, headers });
  }

  async function answer(path: string, method: string, headers: IncomingHttpHeaders, body: string) {
    const issuer = behaviour.authorizationServer?.issuer;
    if (path === METADATA_PATH && issuer) {
      return Response.json({ resource: url, authorization_servers: [issuer], ...behaviour.metadata });
    }
    if (path !== "/mcp") return new Response("No", { status: 404 });
    seen.push(headers);
    const request = new Request(url, {
      method,
      headers: headers as Record<string, string>,
      body: body || null,
    });
    const token = await behaviour.authorizationServer?.introspect(
      headers.authorization?.slice("Bearer ".length) ?? "",
    );
    return refusal(token, body.includes('"write"') ? "write" : "read") ?? handle(request, token?.subject);
  }

  const { origin, ...listener } = await serve(async (request, reply) => {
    const { url: path = "", method = "GET", headers } = request;
    const body = await text(request).catch(() => undefined);
    if (body === undefined) return;
    const response = await answer(path, method, headers, body);
    reply.writeHead(response.status, Object.fromEntries(response.headers)).flushHeaders();
    if (method === "GET" || body.includes("subscriptions/listen")) {
      if (response.ok) streams.add(reply);
      reply.on("close", () => streams.delete(reply));
    }
    pipeline(response.body ? Readable.fromWeb(response.body) : [], reply, () => {});
  });
  const url = `${origin}/mcp`;
  return { url, seen, streams, behaviour, ...listener };
}
