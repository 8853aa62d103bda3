// The official SDK's server behind OAuth. Its tool "write" needs the scope "write", and the rest "read".

import type { IncomingHttpHeaders } from "node:http";
import { text } from "node:stream/consumers";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { serve } from "./authorization-server.ts";

export type ProtectedServer = Awaited<ReturnType<typeof startProtectedServer>>;

const METADATA_PATH = "/.well-known/oauth-protected-resource/mcp";

/** The mock authorization server, or the real one. */
interface TokenIssuer {
  issuer: string;
  introspect(token: string): TokenFacts | undefined | Promise<TokenFacts | undefined>;
}
type TokenFacts = { resource: unknown; scope: string };

const handler = createMcpHandler(() => {
  const server = new McpServer({ name: "protected", version: "1.0.0" });
  for (const name of ["read", "write"]) {
    server.registerTool(name, {}, () => ({ content: [{ type: "text", text: `${name} done` }] }));
  }
  return server;
});

/** Without an authorization server, it refuses everything and offers no OAuth. */
export async function startProtectedServer(authorizationServer?: TokenIssuer) {
  /** A test may change these at any time. */
  const behaviour = { authorizationServer, refusesAll: false, metadata: {} as Record<string, unknown> };
  const seen: IncomingHttpHeaders[] = [];

  async function refusal(authorization: string | undefined, scope: string) {
    if (!behaviour.authorizationServer) return new Response("Who are you?", { status: 401 });
    const token = await behaviour.authorizationServer.introspect(
      authorization?.slice("Bearer ".length) ?? "",
    );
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
    return (
      (await refusal(headers.authorization, body.includes('"write"') ? "write" : "read")) ??
      handler.fetch(request)
    );
  }

  const { origin, close } = await serve(async (request, reply) => {
    const { url: path = "", method = "GET", headers } = request;
    const response = await answer(path, method, headers, await text(request));
    reply.writeHead(response.status, Object.fromEntries(response.headers));
    for await (const chunk of response.body ?? []) reply.write(chunk);
    reply.end();
  });
  const url = `${origin}/mcp`;
  return { url, seen, behaviour, close };
}
