// A server of the v1 SDK that is its own authorization server, and keeps each session to the user who opened it.

import { randomUUID } from "node:crypto";
import { InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import {
  getOAuthProtectedResourceMetadataUrl,
  mcpAuthRouter,
} from "@modelcontextprotocol/sdk/server/auth/router.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import express from "express";
import { serve } from "./authorization-server.ts";

const FORM = { type: "object", properties: { word: { type: "string" } } };

function counter() {
  const server = new McpServer({ name: "own-oauth", version: "1.0.0" });
  let calls = 0;
  const say = (text) => ({ content: [{ type: "text", text }] });
  server.registerTool("count", {}, ({ authInfo }) => say(`${authInfo.extra.user} ${++calls}`));
  server.registerTool("ask", {}, async ({ authInfo, requestId }) => {
    const { content } = await server.server.elicitInput(
      { message: "Which word?", requestedSchema: FORM },
      { relatedRequestId: requestId },
    );
    return say(`${authInfo.extra.user} ${++calls} ${content.word}`);
  });
  return server;
}

/** It serves once `publishAt` has said under which URL its clients know it. */
export async function startOwnOAuthServer() {
  const app = express();
  const http = await serve(app);
  const [clients, codes, accessTokens, refreshTokens, sessions] = Array.from({ length: 5 }, () => new Map());
  const state = { user: "ann", refreshes: 0, issued: [] };

  function issue(user) {
    const [access_token, refresh_token] = [randomUUID(), randomUUID()];
    accessTokens.set(access_token, user);
    refreshTokens.set(refresh_token, user);
    state.issued.push(access_token);
    return { access_token, refresh_token, token_type: "Bearer", expires_in: 3600 };
  }

  const provider = {
    clientsStore: {
      getClient: (id) => clients.get(id),
      registerClient: (client) => clients.set(client.client_id, client).get(client.client_id),
    },
    async authorize(_client, { codeChallenge, redirectUri }, response) {
      const code = randomUUID();
      codes.set(code, { codeChallenge, user: state.user });
      response.redirect(`${redirectUri}?code=${code}`);
    },
    challengeForAuthorizationCode: async (_client, code) => codes.get(code).codeChallenge,
    exchangeAuthorizationCode: async (_client, code) => issue(codes.get(code).user),
    async exchangeRefreshToken(_client, token) {
      state.refreshes++;
      return issue(refreshTokens.get(token));
    },
    async verifyAccessToken(token) {
      const user = accessTokens.get(token);
      if (!user) throw new InvalidTokenError("The token has expired");
      return { token, clientId: "any", scopes: [], expiresAt: Date.now() / 1000 + 60, extra: { user } };
    },
  };

  async function serveMcp(request, response) {
    const { user } = request.auth.extra;
    const id = request.headers["mcp-session-id"];
    if (id && sessions.get(id)?.user !== user) return response.status(404).end();
    const transport =
      sessions.get(id)?.transport ??
      new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, { transport, user }),
        onsessionclosed: (id) => sessions.delete(id),
      });
    if (!id) await counter().connect(transport);
    await transport.handleRequest(request, response);
  }

  return {
    url: `${http.origin}/mcp`,
    state,
    close: http.close,
    tokenFor: (user) => issue(user).access_token,
    expireTokens: () => accessTokens.clear(),
    publishAt(publicUrl) {
      const resourceServerUrl = new URL(publicUrl);
      const resourceMetadataUrl = getOAuthProtectedResourceMetadataUrl(resourceServerUrl);
      app.use(mcpAuthRouter({ provider, issuerUrl: new URL(http.origin), resourceServerUrl }));
      app.all("/mcp", requireBearerAuth({ verifier: provider, resourceMetadataUrl }), serveMcp);
    },
  };
}
