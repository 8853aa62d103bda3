import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Command } from "commander";
import { ConfigError } from "../../src/config/error.ts";
import { addFlags } from "../../src/config/flags.ts";
import { refusal, server, top } from "./rig.ts";

const schema = JSON.parse(readFileSync("bridge.config.schema.json", "utf8"));

/** Every key under a node of the JSON Schema, as [path, node]. */
const keysOf = (node, path = []) =>
  Object.entries(node.properties ?? {}).flatMap(([key, child]) => [
    [[...path, key], child],
    ...keysOf(child, [...path, key]),
  ]);

test("the JSON Schema is current", () => {
  const { status, stderr } = spawnSync(process.execPath, ["--import=tsx", "scripts/schema.ts", "--check"]);
  assert.equal(status, 0, String(stderr));
});

test("the manual has every flag, and every key with its numeric default", () => {
  const rows = ["configuration", "oauth", "team"].flatMap((page) =>
    readFileSync(`docs/${page}.md`, "utf8").split("\n"),
  );
  for (const { long } of addFlags(new Command()).options) {
    assert.ok(
      rows.some((row) => row.startsWith(`| \`${long}`)),
      long,
    );
  }
  for (const [path, node] of [...keysOf(schema), ...keysOf(schema.$defs.server)]) {
    assert.ok(node.description, path.join("."));
    const mention = new RegExp(`[\`.]${path.at(-1)}[\`.]`);
    const fallback = typeof node.default === "number" ? `| ${node.default} ` : "";
    assert.ok(
      rows.some((row) => mention.test(row) && row.includes(fallback)),
      path.join("."),
    );
  }
});

test("any value under any key is accepted, or refused without being shown", () => {
  const values = [
    "SECRET\n",
    ["SECRET\0"],
    { "SECRET =": "SECRET" },
    { a: ["SECRET"] },
    -1.5,
    true,
    null,
    [],
    {},
  ];
  const nest = (path, value) => path.reduceRight((inner, key) => ({ [key]: inner }), value);
  const cases = [
    ...keysOf(schema).map(([path, node]) => [node, (value) => top(nest(path, value))]),
    ...keysOf(schema.$defs.server).map(([path, node]) => [
      node,
      (value) => server({ command: "x", ...nest(path, value) }),
    ]),
  ];
  let refused = 0;
  for (const [node, load] of cases) {
    for (const value of values) {
      try {
        load(value);
      } catch (error) {
        assert.ok(error instanceof ConfigError, error.stack);
        // A key's path and a file's path are no secrets.
        const shown = error.message.replace(/\["SECRET ="\]|names .*, which/s, "");
        assert.doesNotMatch(shown, /SECRET|undefined/, node.description);
        refused++;
      }
    }
  }
  assert.ok(refused > cases.length * 5);
});

test("a caller's share of a limit is half of the total, unless it is set", () => {
  const { limits } = top({
    limits: { sessions: 5, tasks: 1, calls: 10, callsPerCaller: 9, heldBytes: 2 ** 30 },
  });
  const { sessionsPerCaller, tasksPerCaller, callsPerCaller, heldBytesPerCaller } = limits;
  assert.deepEqual(
    [sessionsPerCaller, tasksPerCaller, callsPerCaller, heldBytesPerCaller],
    [3, 1, 9, 2 ** 29],
  );
});

test("listening beyond loopback needs authentication, or consent", () => {
  const open = (auth) => top({ listen: "http://[::]:1", auth });
  assert.match(
    refusal(() => open({ tokens: {} })),
    /listen is beyond loopback.*--allow-anonymous/,
  );
  assert.match(
    refusal(() => open({ callerHeader: "X-User" })),
    /Set auth.trustedProxies/,
  );
  for (const auth of [
    { anonymous: true },
    { tokens: { a: "t" } },
    { jwt: { issuer: "https://a.test", audience: "b" } },
    { callerHeader: "X-User", trustedProxies: ["10.0.0.0/8"] },
  ]) {
    assert.equal(open(auth).listen.host, "::");
  }
});

test("origins and hosts take the form in which clients send them", () => {
  const allowedOrigins = ["HTTPS://App.test:443/", "chrome-extension://abc"];
  const settings = top({ allowedOrigins, allowedHosts: ["MCP.test"] });
  assert.deepEqual(settings.allowedOrigins, ["https://app.test", "chrome-extension://abc"]);
  assert.deepEqual(settings.allowedHosts, ["mcp.test"]);
});

test("a URL's user and password become a header", () => {
  assert.deepEqual(server({ url: "https://me:p%40ss%@a.test/mcp?k=1" }).target, {
    kind: "url",
    url: "https://a.test/mcp?k=1",
    headers: { authorization: `Basic ${btoa("me:p@ss%")}` },
  });
});

const remote = (keys) => server({ url: "https://a.test", ...keys });

for (const [load, message] of [
  [
    () => top({ timeouts: { callMs: 2 ** 31 } }),
    "timeouts.callMs must be a number of milliseconds from 1 to 2147483647",
  ],
  [
    () => top({ limits: { sessions: 32, sessionsPerCaller: 33 } }),
    "limits.sessionsPerCaller is above limits.sessions",
  ],
  [() => top({ auth: [] }), "auth must be an object"],
  [() => top({ auth: { tokens: { a: "" } } }), "auth.tokens.a must be visible ASCII, not empty"],
  [() => top({ auth: { tokens: { a: "t", b: "t" } } }), "auth.tokens gives two callers the same token"],
  [() => top({ auth: { jwt: { issuer: "https://a.test" } } }), "auth.jwt.audience is missing"],
  [() => top({ auth: { jwt: { issuer: "me", audience: "b" } } }), 'auth.jwt needs "jwksUri"'],
  [() => top({ auth: { trustedProxies: ["10.0.0.0/33"] } }), "auth.trustedProxies[0] must be an IP address"],
  [() => top({ allowedOrigins: ["https://*.a.test"] }), "allowedOrigins[0] must be an origin"],
  [() => server({}), 'a needs a "command" or a "url"'],
  [() => remote({ command: "x" }), 'a has both a "command" and a "url"'],
  [() => server({ command: "x", env: ["A=b"] }), "a.env must be an object"],
  [() => remote({ headers: { A: "Bearer\u00a0t" } }), "a.headers.A must be one line of ASCII"],
  [() => remote({ headers: { "A: t": "" } }), "a.headers holds a header name with a space"],
  [() => remote({ headers: { "Content-Length": 1 } }), "a.headers must not set Content-Length"],
  [() => remote({ oauth: { grant: "client_credentials", clientId: "a" } }), 'a.oauth needs "clientSecret"'],
  [() => remote({ oauth: { clientSecret: "s" } }), "a.oauth.clientId is missing"],
]) {
  test(`the start stops with: ${message}`, () => assert.ok(refusal(load).includes(message), refusal(load)));
}
