import assert from "node:assert/strict";
import { mkdirSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { folder, fromArgs, fromFile, refusal, save, server } from "./rig.ts";

const SITE = "https://a.test/mcp";
const sample = (path, env = {}) => fromArgs(["--config", join(import.meta.dirname, "samples", path)], env);
const named = (name, content, env = {}) => fromArgs(["--config", save(content, name)], env);
const namesOf = ({ servers }) => [...servers.keys()];
const relative = (text) => text.replaceAll(join(folder, "/"), "");

/** A file with this entry, and one that is in order. */
const beside = (a, top = {}) => fromFile({ ...top, mcpServers: { a, b: { url: SITE } } });

test("Claude Code's .mcp.json works as saved", () => {
  const { servers, warnings } = sample("claude-code/.mcp.json");
  const project = join(import.meta.dirname, "samples/claude-code");
  const { args, cwd } = servers.get("db").target;
  assert.deepEqual([args, cwd], [["./db.js", `${project}/app.db`], project]);
  assert.deepEqual(servers.get("chat").oauth, {
    grant: "authorization_code",
    clientId: "1601.8899",
    scope: "channels:read chat:write",
    redirectUri: "http://localhost/callback",
    callbackPort: 3118,
  });
  assert.equal(servers.get("old").target.transport, "sse");
  assert.deepEqual(warnings, []);
});

test("a plugin's .mcp.json may be a bare list of servers", () => {
  const settings = named("plugin/.mcp.json", { auth: { command: "${CLAUDE_PLUGIN_ROOT}/x" } });
  assert.equal(settings.servers.get("auth").target.command, join(folder, "plugin/x"));
});

test("~/.claude.json gives the user's servers and those of the current project", (t) => {
  mkdirSync(join(folder, "repository/.git"), { recursive: true });
  mkdirSync(join(folder, "repository/src"));
  const before = process.cwd();
  t.after(() => process.chdir(before));
  process.chdir(join(folder, "repository/src"));
  const { servers, warnings } = named("copy.json", {
    numStartups: 3,
    env: {},
    tipsHistory: {},
    mcpServers: { user: { command: "x" }, both: { command: "user's" }, off: { command: "x" } },
    projects: {
      [realpathSync("..")]: { mcpServers: { both: { command: "project's" } }, disabledMcpServers: ["off"] },
      "/other": { mcpServers: { other: { command: "x" } }, disabledMcpServers: ["user"] },
    },
  });
  const commands = Array.from(servers, ([name, { target }]) => `${name} ${target.command}`);
  assert.deepEqual(commands, ["user x", "both project's"]);
  assert.deepEqual(warnings.map(relative), [
    'copy.json: projects["/other"].mcpServers is left out; run the bridge in that folder to serve it',
  ]);
});

test("Gemini CLI's settings.json works as saved", () => {
  const settings = sample("gemini/settings.json", { DB_URL: "postgres://db", TOKEN: "t" });
  const { db, crm } = Object.fromEntries(settings.servers);
  assert.deepEqual(namesOf(settings), ["db", "crm"]);
  assert.deepEqual(db.target.env, { DATABASE_URL: "postgres://db", PASSWORD: "pa$word" });
  assert.deepEqual(db.tools.allow, ["query", "drop"]);
  assert.ok(["drop", "vacuum"].every((name) => db.tools.deny.includes(name)));
  assert.ok(!crm.tools.deny.includes("vacuum"));
  assert.deepEqual(crm.target, {
    kind: "url",
    url: "https://crm.example/mcp",
    transport: "http",
    headers: { "x-key": "t" },
  });
  assert.deepEqual(
    [crm.oauth.scope, crm.oauth.redirectUri],
    ["read write", "http://localhost:7777/oauth/callback"],
  );
  assert.deepEqual(settings.warnings, []);
});

test("a secret goes only to the host of the token endpoint that Gemini CLI's file names", () => {
  const oauth = { clientId: "a", clientSecret: "s", tokenUrl: "https://id.test/oauth/token" };
  const { servers, warnings } = beside({ httpUrl: SITE, oauth });
  assert.equal(servers.get("a").oauth.issuer, "https://id.test");
  assert.match(warnings.join(), /a\.oauth\.tokenUrl is not used.*oauth\.issuer/);
});

test("Windsurf's mcp_config.json works as saved", () => {
  const { servers, warnings } = sample("windsurf/mcp_config.json", { TOKEN: "t" });
  const { target, tools } = servers.get("crm");
  assert.deepEqual([target.url, target.headers], ["https://crm.example/mcp", { authorization: "Bearer t" }]);
  assert.deepEqual([tools.deny, warnings], [["delete_account"], []]);
});

test("Cline's cline_mcp_settings.json works as saved", () => {
  const { servers, warnings } = sample("cline/cline_mcp_settings.json");
  const seen = Array.from(servers, ([name, { target }]) => `${name} ${target.transport ?? target.command}`);
  assert.deepEqual(seen, ["files npx", "crm http", "old sse", "nested http"]);
  assert.deepEqual(
    [servers.get("nested").oauth, warnings],
    [{ grant: "authorization_code", clientId: "cline" }, []],
  );
});

test("Copilot CLI's mcp-config.json works as saved", () => {
  const { servers, warnings } = sample("copilot/mcp-config.json", { TOKEN: "t" });
  const { files, crm } = Object.fromEntries(servers);
  assert.deepEqual([files.tools, files.target.env], [{ deny: [] }, { TOKEN: "t" }]);
  assert.deepEqual([crm.tools.allow, crm.oauth.clientId, crm.oauth.scope], [["search"], "copilot", "read"]);
  assert.deepEqual(warnings, []);
});

test("VS Code's settings.json works as saved", () => {
  const mcp = {
    inputs: [{ id: "k", default: "v" }],
    servers: { a: { command: "x", args: ["${input:k}", "$A"] } },
  };
  const { servers, warnings } = named(
    "settings.json",
    { "editor.fontSize": 14, "[go]": {}, mcp },
    { A: "a" },
  );
  assert.deepEqual([servers.get("a").target.args, warnings], [["v", "$A"], []]);
});

test("in other files, $NAME is text and the redirect URI is the bridge's", () => {
  const { servers, warnings } = beside({
    url: SITE,
    headers: { A: "Bearer $TOKEN" },
    oauth: { callbackPort: 1 },
  });
  const { target, oauth } = servers.get("a");
  assert.deepEqual([target.headers.a, oauth.redirectUri], ["Bearer $TOKEN", undefined]);
  assert.match(warnings.join(), /a\.headers\.A is passed on as text/);
});

test("type decides between a command and a URL, and empty fields do not count", () => {
  const kindOf = (keys) => server({ command: "x", url: SITE, ...keys }).target.kind;
  assert.deepEqual([{ type: "stdio" }, { type: "sse" }, { command: "" }, { url: "", cwd: "" }].map(kindOf), [
    "command",
    "url",
    "url",
    "command",
  ]);
});

for (const [keys, tools] of [
  [{ disabledTools: ["drop"] }, { deny: ["drop"] }],
  [{ disabled_tools: ["a"], blockedTools: ["b"], tools: { deny: ["c*"] } }, { deny: ["c*", "a", "b"] }],
  [
    { includeTools: ["a", "b(x)"], excludeTools: ["a"] },
    { allow: ["a", "b"], deny: ["a"] },
  ],
  [{ includeTools: [] }, { allow: [], deny: [] }],
  [{ includeTools: ["read_*"] }, { allow: [], deny: [] }],
  [
    { allowedTools: ["a", "b"], tools: ["b", "c"] },
    { allow: ["b"], deny: [] },
  ],
  [{ tools: [] }, { allow: [], deny: [] }],
  [{ tools: "a, b" }, { allow: ["a", "b"], deny: [] }],
  [{ tools: ["*"], enabled: true, sandboxEnabled: false, disabledTools: null }, { deny: [] }],
]) {
  test(`${JSON.stringify(keys)} gives the tools ${JSON.stringify(tools)}`, () =>
    assert.deepEqual(server({ command: "x", ...keys }).tools, tools));
}

test("Claude Code's permissions.deny hides the tools of the server that it names", () => {
  const { servers } = beside(
    { command: "x" },
    { permissions: { deny: ["Bash(rm *)", "mcp__a__drop", "mcp__b"] } },
  );
  assert.deepEqual(
    Array.from(servers.values(), ({ tools }) => tools.deny),
    [["drop"], ["*"]],
  );
});

for (const [entry, top] of [
  [{ enabled: false }, {}],
  [{ isActive: false }, {}],
  [{}, { mcp: { allowed: ["b"] } }],
  [{}, { mcp: { allowed: ["a", "b"], excluded: ["A"] } }],
  [{}, { allowMCPServers: ["b"] }],
  [{}, { excludeMCPServers: ["a"] }],
  [{}, { disabledMcpjsonServers: ["a"] }],
]) {
  test(`${JSON.stringify({ ...entry, ...top })} leaves a server out`, () =>
    assert.deepEqual(namesOf(beside({ command: "x", ...entry }, top)), ["b"]));
}

for (const [entry, problem, top] of [
  [{ command: "x", sandboxEnabled: true }, "a.sandboxEnabled asks for a sandbox"],
  [{ command: "x" }, "tools.sandbox asks for a sandbox", { tools: { sandbox: "docker" } }],
  [{ command: "x", disabledTools: "drop" }, "a.disabledTools must be a list of names"],
  [{ command: "x", disabledTool: ["drop"] }, 'did you mean "disabledTools"?'],
  [{ command: "x", enabled: "false" }, "a.enabled must be true"],
  [{ command: "x", disabled: "true" }, "a.disabled must be true or false"],
  [{ command: "x", includeTools: ["a"], tools: { allow: ["*"] } }, "a.tools.allow cannot go with"],
  [{ command: "x", args: ["${input:key}"] }, "needs the environment variable MCP_BRIDGE_INPUT_KEY"],
  [{ command: "x", args: ["${command:pick}"] }, "a.args[0] holds a ${...} of an unknown"],
  [{ type: "local", command: "x", env: { A: "$UNSET" } }, "a.env.A needs the environment variable UNSET"],
  [{ url: "unix:///tmp/a.sock" }, "a.url must be a URL"],
  [{ url: SITE, headersHelper: "./headers.sh" }, "a.headersHelper is a way to authenticate"],
  [{ httpUrl: SITE, authProviderType: "google_credentials" }, "a.authProviderType is a way to authenticate"],
  [{ url: SITE, oauthClientId: "a", oauthGrantType: "client_credentials" }, "set oauth.clientSecret"],
  [{ url: SITE, auth: { CLIENT_ID: "${env:UNSET}" } }, "needs the environment variable UNSET"],
  [{ type: "sdk", name: "x" }, 'a needs a "command" or a "url"'],
  ["x", "a must be an object"],
]) {
  test(`an entry is broken, and spares the others: ${problem}`, () => {
    const { a, b } = Object.fromEntries(beside(entry, top).servers);
    assert.deepEqual([a.target.kind, b.target.kind], ["broken", "url"]);
    assert.ok(a.target.problem.includes(problem), a.target.problem);
  });
}

for (const [entry, top, message] of [
  [{ sessions: "one" }, {}, /a\.sessions must be one of/],
  [{ tools: { deny: "drop" }, disabledTools: ["a"] }, {}, /a\.tools\.deny must be a list/],
  [{ oauth: { isuer: "x" } }, {}, /did you mean "issuer"/],
  [{}, { mcp: { excluded: "a" } }, /mcp\.excluded must be a list of names/],
  [{}, { admin: { mcp: { enabled: false } } }, /has no enabled server/],
  [
    {},
    { policyPaths: ["rules.toml"] },
    /^config.json: policyPaths holds rules that the bridge cannot apply[^\n]*$/,
  ],
]) {
  test(`the start stops, though another server is in order: ${message}`, () =>
    assert.match(
      refusal(() => beside({ command: "x", ...entry }, top)),
      message,
    ));
}

test("a key that no program has gets a warning that names it", () => {
  const { warnings } = beside(
    { command: "x", allowedGroups: ["a"], "//": "note", autoApprove: [] },
    { tls: {} },
  );
  assert.deepEqual(warnings.map(relative), [
    "config.json: tls is not a setting, and has no effect",
    "config.json: mcpServers.a.allowedGroups is not a setting, and has no effect",
  ]);
});

test("a restriction that reaches no server gets a warning", () => {
  const { warnings } = beside(
    { command: "x" },
    { mcp: { excluded: ["b", "a."] }, tools: { core: ["glob"] } },
  );
  assert.deepEqual(warnings.map(relative), [
    "config.json: tools.core hides no tool of a server; for that, use the server's includeTools",
    "config.json: mcp.excluded[1] names no enabled server of this file",
  ]);
});

test("Claude Code's metadata URL and Gemini CLI's audiences become the bridge's keys", () => {
  const metadataUrl = "https://id.test/.well-known/openid-configuration";
  const { oauth } = server({ url: SITE, oauth: { authServerMetadataUrl: metadataUrl, audiences: ["api"] } });
  assert.deepEqual([oauth.metadataUrl, oauth.authorizationParams], [metadataUrl, { audience: "api" }]);
});

test("a key that stands twice is refused, unless it is a comment or says the same", () => {
  const withTools = (tools) =>
    fromFile(`{ "mcpServers": { "a": { "command": "x",\n"tools": { ${tools} } } }, "//": 1, "//": 2 }`);
  assert.equal(
    refusal(() => withTools('"deny": ["a"], "deny": []')),
    'config.json:2:27: the key "deny" stands twice in one object; keep one',
  );
  assert.deepEqual(withTools('"deny": ["a"], "deny": ["a"]').servers.get("a").tools.deny, ["a"]);
});

test("a file may be nested 256 deep", () => {
  const nested = (depth) =>
    fromFile(`{"mcpServers":{"a":{"command":"x"}},\n"//":${"[".repeat(depth - 1)}${"]".repeat(depth - 1)}}`);
  assert.deepEqual(namesOf(nested(256)), ["a"]);
  for (const depth of [257, 100_000])
    assert.equal(
      refusal(() => nested(depth)),
      "config.json:2:261: nested more than 256 levels deep",
    );
});
