import assert from "node:assert/strict";
import { test } from "node:test";
import { fromArgs, fromFile, refusal } from "./rig.ts";

const url = "https://crm.example/mcp";
const OWN = { url, oauth: { identity: "caller" } };
const EXCHANGE = { url, oauth: { grant: "token_exchange", clientId: "bridge" } };
const TEAM = { publicUrl: "https://mcp.example.com", auth: { tokens: { ci: "t0ken" } } };

for (const [fault, top, server, message] of [
  ["no authentication", { publicUrl: TEAM.publicUrl }, OWN, /"caller", which needs authentication/],
  ["a bridge on stdio", { ...TEAM, listen: "stdio" }, OWN, /on stdio has none/],
  ["no publicUrl", { auth: TEAM.auth }, OWN, /needs publicUrl/],
  [
    "a publicUrl on plain HTTP",
    { ...TEAM, publicUrl: "http://mcp.example.com" },
    OWN,
    /publicUrl must be an origin/,
  ],
  [
    "a publicUrl with a path",
    { ...TEAM, publicUrl: "https://example.com/mcp" },
    OWN,
    /publicUrl must be an origin/,
  ],
  ["replicas without a key", { ...TEAM, redis: "redis://redis" }, OWN, /needs credentialsKey/],
  ["shared sessions", TEAM, { ...OWN, sessions: "shared" }, /must be per-caller/],
  [
    "a fixed Authorization header",
    TEAM,
    { ...OWN, headers: { Authorization: "Bearer x" } },
    /Authorization header/,
  ],
  ["a stdio server", TEAM, { command: "x", oauth: OWN.oauth }, /needs a "url"/],
  ["an exchange without JWTs", TEAM, EXCHANGE, /needs authentication by auth\.jwt/],
  [
    "a parameter of the bridge's own",
    TEAM,
    { url, oauth: { authorizationParams: { state: "x" } } },
    /must not set state/,
  ],
  [
    "a redirect URI on plain HTTP",
    TEAM,
    { url, oauth: { redirectUri: "http://example.com/" } },
    /redirectUri must be/,
  ],
]) {
  test(`${fault} stops the start`, () => {
    assert.match(
      refusal(() => fromFile({ ...top, mcpServers: { crm: server } })),
      message,
    );
  });
}

test("the team's example loads", () => {
  const env = {
    PUBLIC_URL: TEAM.publicUrl,
    ISSUER: "https://idp.example.com",
    CLIENT_SECRET: "s",
    CREDENTIALS_KEY: "k",
  };
  const { servers } = fromArgs(["--config", "deploy/team/config.json"], {
    ...env,
    MCP_BRIDGE_REDIS: "redis://redis",
  });
  assert.deepEqual(
    ["crm", "wiki"].map((name) => servers.get(name).target.callerIdentity),
    [true, true],
  );
});
