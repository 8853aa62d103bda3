import assert from "node:assert/strict";
import { test } from "node:test";
import { Command } from "commander";
import { addFlags } from "../../src/config/flags.ts";
import { fromArgs, fromFile, refusal, save } from "./rig.ts";

const only = (args, env) => fromArgs(args, env).servers.get("default");
const TWO = {
  mcpServers: { a: { command: "x", env: { K: "file", L: "kept" } }, b: { url: "http://b.test/mcp" } },
};

test("a command after -- is one server, named default, with the defaults", () => {
  const settings = fromArgs(["--", "npx", "-y", "some-server"]);
  assert.deepEqual(settings.listen, { host: "127.0.0.1", port: 8808, path: "/mcp" });
  assert.deepEqual(Object.fromEntries(settings.servers), {
    default: {
      target: { kind: "command", command: "npx", args: ["-y", "some-server"], cwd: undefined, env: {} },
      era: "auto",
      sessions: "per-caller",
      poolSize: 4,
      roots: "none",
      tools: { deny: [] },
      taskOnly: "wait",
      oauth: { grant: "authorization_code" },
    },
  });
});

test("the words after -- are not expanded", () => {
  const args = ["-c", "echo ${HOME} $${x%y} ${", "${caller}"];
  assert.deepEqual(only(["--", "sh", ...args], { HOME: "/h" }).target.args, args);
});

for (const [line, words] of [
  ["npx  -y 'a b' \"c d\" e\\ f ''", ["npx", "-y", "a b", "c d", "e f", ""]],
  [
    String.raw`C:\tools\x.cmd \\host\share D:\ `.trim(),
    [String.raw`C:\tools\x.cmd`, String.raw`\\host\share`, "D:\\"],
  ],
  [
    String.raw`"C:\Program Files\x.exe" "\\host\a b\" '\n'`,
    ["C:\\Program Files\\x.exe", "\\\\host\\a b\\", "\\n"],
  ],
  [String.raw`x "{\"a\":\"b\"}" it\'s`, ["x", '{"a":"b"}', "it's"]],
  ["x ${DIR} ; $(y) #z", ["x", "two words", ";", "$(y)", "#z"]],
]) {
  test(`stdio:${line} is split into its words`, () => {
    const { command, args } = only(["--upstream", `stdio:${line}`], { DIR: "two words" }).target;
    assert.deepEqual([command, ...args], words);
  });
}

test("server flags apply to the flag's server", () => {
  const flags = [
    "--era",
    "legacy",
    "--sessions",
    "shared",
    "--pool-size",
    "2",
    "--env",
    "A=b=c",
    "--env",
    "B",
  ];
  const roots = ["--roots", "file:///a,b,file:///c", "--roots", "file:///d"];
  const server = only([...flags, ...roots, "--", "x"], { B: "${NOT_AGAIN}" });
  assert.deepEqual([server.era, server.sessions, server.poolSize], ["legacy", "shared", 2]);
  assert.deepEqual(server.target.env, { A: "b=c", B: "${NOT_AGAIN}" });
  assert.deepEqual(server.roots, ["file:///a,b", "file:///c", "file:///d"]);
});

test("server flags override every server of a file", () => {
  const { servers } = fromFile(TWO, {}, ["--era", "modern", "--env", "K=flag", "--header", "X-A: ${T:-1}"]);
  assert.deepEqual([servers.get("a").era, servers.get("b").era], ["modern", "modern"]);
  assert.deepEqual(servers.get("a").target.env, { K: "flag", L: "kept" });
  assert.deepEqual(servers.get("b").target.headers, { "x-a": "1" });
});

test("--header replaces the file's header of any case, whose variable then need not be set", () => {
  const file = { mcpServers: { a: { url: "ws://a.test", headers: { Authorization: "${UNSET}" } } } };
  const { servers } = fromFile(file, {}, ["--header", "authorization: Bearer x"]);
  assert.deepEqual(servers.get("a").target.headers, { authorization: "Bearer x" });
});

test("with --upstream and --config, the file gives only the other settings", () => {
  const file = { logLevel: "warn", mcpServers: { a: { command: "${UNSET}" } } };
  const settings = fromFile(file, {}, ["--upstream", "https://a.test/mcp"]);
  assert.deepEqual([settings.logLevel, ...settings.servers.keys()], ["warn", "default"]);
});

test("a flag outranks its variable, which outranks the file", () => {
  const env = { MCP_BRIDGE_CONFIG: save({ ...TWO, logLevel: "warn" }) };
  assert.equal(fromArgs([], { ...env, MCP_BRIDGE_LOG_LEVEL: "" }).logLevel, "warn");
  assert.equal(fromArgs([], { ...env, MCP_BRIDGE_LOG_LEVEL: "error" }).logLevel, "error");
  assert.equal(
    fromArgs(["--log-level", "debug"], { ...env, MCP_BRIDGE_LOG_LEVEL: "error" }).logLevel,
    "debug",
  );
  assert.equal(only(["--", "x"], { MCP_BRIDGE_UPSTREAM: "stdio:y" }).target.command, "x");
});

test("a repeating flag's variable holds one item on each line", () => {
  const env = { MCP_BRIDGE_UPSTREAM: "http://a.test/", MCP_BRIDGE_HEADER: "A: 1, 2\r\nB: 3\n" };
  assert.deepEqual(only([], env).target.headers, { a: "1, 2", b: "3" });
});

test("MCP_BRIDGE_ALLOW_ANONYMOUS=false does not allow it", () => {
  const load = (value) =>
    fromArgs(["--listen", "http://0.0.0.0:1", "--", "x"], { MCP_BRIDGE_ALLOW_ANONYMOUS: value });
  assert.equal(load("true").auth.anonymous, true);
  assert.match(
    refusal(() => load("false")),
    /^--listen is beyond loopback/,
  );
  assert.equal(
    refusal(() => load("nope")),
    "MCP_BRIDGE_ALLOW_ANONYMOUS must be true or false",
  );
});

test("listening on stdio gives a server the client's roots", () => {
  const { servers } = fromFile(TWO, {}, ["--listen", "stdio", "--server", "b"]);
  assert.deepEqual([...servers.keys(), servers.get("b").roots], ["b", "client"]);
  assert.equal(only(["--listen", "stdio", "--roots", "none", "--", "x"]).roots, "none");
});

for (const [args, message] of [
  [["--upstream", "npx SECRET"], /^--upstream must be "stdio:COMMAND"/],
  [["--upstream", "stdio: "], /^--upstream must be "stdio:COMMAND"/],
  [["--upstream", "stdio:x 'SECRET"], /^--upstream has a quote that is not closed/],
  [["--upstream", "https://u:SECRET@"], /^--upstream must be a URL/],
  [["--upstream", "stdio:x", "--", "y"], /^--upstream cannot go with a command/],
  [["--upstream", "http://a.test", "--header", "Bearer SECRET"], /^--header must be "Name: value"/],
  [["--upstream", "http://a.test", "--header", "A: SECRET\r\nB: c"], /^--header must be one line/],
  [["--upstream", "http://a.test", "--header", "A(: SECRET"], /^--header holds a header name/],
  [["--upstream", "http://a.test", "--env", "A=SECRET"], /^--env is for stdio servers/],
  [["--header", "A: SECRET", "--", "x"], /^--header is for remote servers/],
  [["--env", "UNSET", "--", "x"], /^--env needs the environment variable UNSET/],
  [["--era", "new", "--", "x"], /^--era must be one of auto, legacy, modern/],
  [["--pool-size", "two", "--", "x"], /^--pool-size must be a whole number/],
  [["--roots", "/home", "--", "x"], /^--roots must be none, client, or a list of file:/],
  [["--redis", "host:SECRET", "--", "x"], /^--redis must be a URL of the form redis/],
  [["--listen", "8808", "--", "x"], /^--listen must be stdio or a URL/],
  [["--server", "c", "--", "x"], /^--server must name an enabled server: "default"/],
  [["--sessions", "single", "--", "x", "${caller}"], /^--sessions must be per-caller/],
]) {
  test(`${JSON.stringify(args.join(" "))} is refused by the flag's name`, () => {
    const text = refusal(() => fromArgs(args));
    assert.match(text, message);
    assert.doesNotMatch(text, /SECRET/);
  });
}

test("a fault in a variable is reported by the variable's name", () => {
  assert.match(
    refusal(() => fromArgs(["--", "x"], { MCP_BRIDGE_ERA: "new" })),
    /^MCP_BRIDGE_ERA must be/,
  );
});

test("the help names each flag's variable", () => {
  const { options } = addFlags(new Command());
  assert.ok(options.some(({ long }) => long === "--admin-listen"));
  for (const { long, description } of options) {
    assert.ok(description.includes(`MCP_BRIDGE_${long.slice(2).replaceAll("-", "_").toUpperCase()}`), long);
  }
});
