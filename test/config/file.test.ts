import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { folder, fromArgs, fromFile, refusal, save, server, top } from "./rig.ts";

test("the default file bridges the installed server-everything", () => {
  const [script] = fromArgs([]).servers.get("everything").target.args;
  assert.ok(existsSync(script), script);
});

test("with no server and no default file, the message says how to give one", (t) => {
  const before = process.cwd();
  t.after(() => process.chdir(before));
  process.chdir(folder);
  assert.match(
    refusal(() => fromArgs([])),
    /no \.\/bridge.config.json\. Use --upstream/,
  );
});

test("Claude Desktop's file works as saved, and its numbers keep their digits", () => {
  const text = `\uFEFF{ // mine
    "globalShortcut": "", "preferences": { "x": "\${UNSET}" },
    "mcpServers": {
      "my files/Zoë": {
        "type": "stdio", "command": "C:\\\\Program Files\\\\x.exe", "args": ["--port", 80,], "cwd": null,
        "env": { "ID": 123456789012345678901, "PYTHON": 3.10, "DEBUG": true, },
        /* theirs */ "autoApprove": ["a"], "alwaysAllow": [], "timeout": 60, "comment": "\${x y}", "disabled": false,
      },
      "off": { "disabled": true, "url": "\${UNSET}" },
    },
  }`.replaceAll("\n", "\r\n");
  const { servers } = fromFile(text);
  assert.deepEqual([...servers.keys()], ["my files/Zoë"]);
  assert.deepEqual(servers.get("my files/Zoë").target, {
    kind: "command",
    command: "C:\\Program Files\\x.exe",
    args: ["--port", "80"],
    cwd: undefined,
    env: { ID: "123456789012345678901", PYTHON: "3.10", DEBUG: "true" },
  });
});

test("a server that is named env keeps the numbers in its settings", () => {
  const { poolSize, target } = fromFile({
    mcpServers: { env: { command: "x", poolSize: 2, env: { A: 1 } } },
  }).servers.get("env");
  assert.deepEqual([poolSize, target.env], [2, { A: "1" }]);
});

test("VS Code's file works as saved", () => {
  save("\uFEFFA=file\r\n# note\r\nB='${not expanded}'\r\nC=gone\r\n", "project/.env");
  const file = {
    inputs: [
      { type: "promptString", id: "api-key", password: true },
      { id: "region", default: "eu" },
    ],
    servers: {
      a: {
        type: "stdio",
        command: "~/bin/x",
        args: ["${workspaceFolder}${/}src", "${workspaceFolderBasename}", "${env:X}", "${input:region}"],
        env: { A: "${input:api-key}", C: null },
        envFile: "${workspaceFolder}/.env",
        dev: { watch: "*.ts" },
      },
    },
  };
  const args = ["--config", save(file, "project/.vscode/mcp.json")];
  assert.deepEqual(fromArgs(args, { X: "x", MCP_BRIDGE_INPUT_API_KEY: "key" }).servers.get("a").target, {
    kind: "command",
    command: `${homedir()}/bin/x`,
    args: [join(folder, "project", "src"), "project", "x", "eu"],
    cwd: join(folder, "project"),
    env: { A: "key", B: "${not expanded}" },
  });
  assert.match(
    refusal(() => fromArgs(args, { X: "x" })),
    /servers\.a\.env\.A needs .* MCP_BRIDGE_INPUT_API_KEY/,
  );
});

test("Cursor's command lines and OAuth clients work as saved", () => {
  const { command, args } = server({ command: 'npx -y "a b"' }).target;
  assert.deepEqual([command, ...args], ["npx", "-y", "a b"]);
  assert.deepEqual(server({ command: "npx\u00a0-y\u00a0a" }).target.args, ["-y", "a"]);
  assert.equal(server({ command: "/opt/my app/x" }).target.command, "/opt/my app/x");
  const auth = { CLIENT_ID: "id", CLIENT_SECRET: "${env:S}", scopes: ["a", "b"] };
  assert.deepEqual(server({ url: "https://a.test/", auth }, { S: "s" }).oauth, {
    grant: "authorization_code",
    clientId: "id",
    clientSecret: "s",
    scope: "a b",
    redirectUri: "http://localhost:8787/callback",
  });
});

test("a server may have the name of an object's own property", () => {
  const { servers } = fromFile('{"mcpServers":{"__proto__":{"command":"x"},"constructor":{"command":"y"}}}');
  assert.deepEqual([...servers.keys()], ["__proto__", "constructor"]);
});

test("cwd starts from the file's folder", () => {
  assert.equal(server({ command: "x", cwd: "work" }).target.cwd, join(folder, "work"));
});

for (const [load, message] of [
  [() => top({ lsiten: "stdio" }), 'lsiten is not a setting; did you mean "listen"?'],
  [() => top({ timeout: {} }), 'timeout is not a setting; did you mean "timeouts"?'],
  [() => top({ allowed_origins: [] }), 'allowed_origins is not a setting; did you mean "allowedOrigins"?'],
  [() => fromFile({ mcpservers: {} }), 'mcpservers is not a setting; did you mean "mcpServers"?'],
  [() => top({ auth: { token: {} } }), 'auth.token is not a setting; did you mean "tokens"?'],
  [() => top({ tools: { deny: [] } }), "tools belongs inside a server"],
  [() => server({ command: "x", auth: { tokens: {} } }), "mcpServers.a.auth belongs at the top of the file"],
  [
    () => server({ command: "x", sesion: "" }),
    'mcpServers.a.sesion is not a setting; did you mean "sessions"?',
  ],
  [
    () => server({ command: "x", tools: { block: [] } }),
    "mcpServers.a.tools.block is not a setting; use one of allow, deny",
  ],
  [
    () => fromFile({ mcpServers: { "a b": { command: "x", args: [[]] } } }),
    'mcpServers["a b"].args[0] must be a string',
  ],
  [
    () => fromFile({ mcpServers: { "..": { command: "x" } } }),
    'mcpServers[".."] needs a name that can be in a URL',
  ],
  [() => top({ servers: { a: { command: "y" } } }), "servers.a is in mcpServers too; rename one of them"],
]) {
  test(`the start stops with: ${message}`, () => assert.equal(refusal(load), `config.json: ${message}`));
}

test("a file that cannot be used is refused with the cause", () => {
  const of = (content) => refusal(() => fromFile(content));
  assert.equal(of('{\r\n "a": "SECRET"\r\n "b": 1 }'), "config.json:3:2: not valid JSON: comma expected");
  assert.match(of('{ "cwd": "C:\\Users" }'), /^config.json:1:10: .*write each backslash of a path twice$/);
  assert.equal(of(Buffer.from("\uFEFF{}", "utf16le")), "config.json is not UTF-8; save it as UTF-8");
  assert.match(of("[]"), /^config.json must hold an object/);
  assert.match(of({ mcpServers: { a: { disabled: true } } }), /^config.json has no enabled server/);
  assert.equal(
    refusal(() => fromArgs(["--config", join(folder, "none.json")])),
    "none.json does not exist",
  );
});
