// Random rules, on every way into the bridge. The oracle shares no code with it.

import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { createBridge } from "../../../src/index.ts";
import { serveOnHttp } from "../../servers/puppet/http.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { startAuthorizationServer } from "../../support/authorization-server.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { modernClient } from "../../support/modern-client.ts";
import { openSession } from "../../support/session-client.ts";
import "../../support/state-directory.ts";

const SERVERS = {
  old: { era: "legacy" },
  own: { era: "legacy", sessions: "shared" },
  young: { era: "modern" },
};
const NAMES = Object.keys(SERVERS);
/** Whether each is marked read-only. The name says nothing about that. */
const TOOLS = { read_a: true, read_b: false, write_a: false, write_b: true };
const CALLERS = { ci: undefined, ann: ["eng"], bob: ["eng", "interns"], eve: [] };
const WIRES = ["modern", "streamable", "sse", "websocket", "batch"];

function puppetOf(name, era) {
  const complete = era === "modern" ? { resultType: "complete", ttlMs: 60_000, cacheScope: "public" } : {};
  const reply = (result) => (message) => message.reply({ ...complete, ...result });
  const uri = `${name}://doc`;
  return new Puppet({
    era,
    tools: Object.entries(TOOLS).map(([name, readOnlyHint]) => ({ name, annotations: { readOnlyHint } })),
    on: {
      "tools/call": reply({ content: [] }),
      "prompts/list": reply({ prompts: [{ name: "p" }] }),
      "prompts/get": reply({ messages: [] }),
      "resources/list": reply({ resources: [{ name: "doc", uri }] }),
      "resources/templates/list": reply({ resourceTemplates: [] }),
      "resources/read": (message) =>
        message.params.uri === uri
          ? reply({ contents: [{ uri, text: "" }] })(message)
          : message.fail(-32002, "Not found"),
      "completion/complete": reply({ completion: { values: ["x"] } }),
      "acme/wipe": reply({}),
      "subscriptions/listen": (message) => message.fail(-32601, "Method not found"),
    },
  });
}

const some = (...values) => fc.uniqueArray(fc.constantFrom(...values), { minLength: 1, maxLength: 2 });
const rule = fc.record(
  {
    callers: some("ci", "*#ann", "*#e?e"),
    claims: fc.record({ "realm.groups": fc.constantFrom("eng", "interns") }),
    servers: some(...NAMES, "o*", "*"),
    tools: some("read_*", "*_a", "write_b"),
    readOnly: fc.boolean(),
  },
  { requiredKeys: ["servers"] },
);
const visit = fc.record({
  caller: fc.constantFrom(...Object.keys(CALLERS)),
  wire: fc.constantFrom(...WIRES),
  endpoint: fc.constantFrom(...NAMES, "all", "searched"),
});

function expected(rules, caller, server) {
  const fits = (globs, name) =>
    globs.some((glob) => RegExp(`^${glob.replace("*", ".*").replace("?", ".")}$`).test(name));
  const own = rules.filter(
    ({ callers, claims, servers }) =>
      fits(servers, server) &&
      (!callers || fits(callers, CALLERS[caller] ? `#${caller}` : caller)) &&
      (!claims || CALLERS[caller]?.includes(claims["realm.groups"])),
  );
  const allows = (tool) =>
    own.some(({ tools, readOnly }) => (!tools || fits(tools, tool)) && (!readOnly || TOOLS[tool]));
  return {
    exists: own.length > 0,
    tools: Object.keys(TOOLS).filter(allows),
    content: own.some(({ tools }) => !tools),
    unknown: own.some(({ tools, readOnly }) => !tools && !readOnly),
  };
}

async function connect(wire, url, headers) {
  if (wire === "modern") return { request: modernClient(url, { headers }).request, close() {} };
  if (wire !== "batch") return legacySession(wire, url, { headers });
  const session = await openSession(url, { headers, revision: "2025-03-26" });
  const request = async (method, params) =>
    (await session.post([{ jsonrpc: "2.0", id: 1, method, params }])).done;
  return { request, close: session.delete };
}

test("what a caller can list is exactly what it can call, and nothing else reaches a server", async (t) => {
  const idp = await startAuthorizationServer();
  const puppets = {};
  const mcpServers = {};
  const remotes = [];
  for (const [name, { era, sessions }] of Object.entries(SERVERS)) {
    puppets[name] = puppetOf(name, era);
    remotes.push(await serveOnHttp(puppets[name]));
    mcpServers[name] = { ...remotes.at(-1).settings, era, sessions };
  }
  const settings = {
    listen: "http://127.0.0.1:0/mcp",
    logLevel: "error",
    timeouts: { drainMs: 0 },
    auth: { tokens: { ci: "ci-token" }, jwt: { issuer: idp.issuer, audience: "bridge" } },
    merged: { all: { servers: ["*"] }, searched: { servers: ["*"], search: true } },
    mcpServers,
  };
  const bridge = await createBridge(settings);
  t.after(async () => {
    await bridge.close();
    await Promise.all([idp.close(), ...remotes.map((remote) => remote.stop())]);
  });
  const tally = { absent: 0, allowed: 0, refused: 0 };

  async function check(rules, { caller, wire, endpoint }) {
    const groups = CALLERS[caller];
    const token = groups ? await idp.sign({ aud: "bridge", sub: caller, realm: { groups } }) : "ci-token";
    const headers = { authorization: `Bearer ${token}` };
    const url = `${bridge.url}/${endpoint}`;
    const merged = !NAMES.includes(endpoint);
    const servers = merged ? NAMES : [endpoint];
    const marks = Object.fromEntries(NAMES.map((name) => [name, puppets[name].received.entries.length]));
    const heard = (server) =>
      puppets[server].received.entries.slice(marks[server]).filter(({ method }) => method);

    if (!servers.some((server) => expected(rules, caller, server).exists)) {
      const ask = (url) => modernClient(url, { headers }).request("tools/list");
      const [hidden, unknown] = [await ask(url), await ask(`${bridge.url}/nowhere`)];
      assert.deepEqual([hidden.status, hidden.text], [404, unknown.text]);
      return void tally.absent++;
    }

    const client = await connect(wire, url, headers);
    const listed = async (method, key, member = "name") =>
      (await client.request(method)).result[key].map((item) => item[member]);
    const search = { name: "search_tools", arguments: { query: "read write", limit: 20 } };
    const tools =
      endpoint === "searched"
        ? (await client.request("tools/call", search)).result.structuredContent.tools.map(({ name }) => name)
        : await listed("tools/list", "tools");
    const prompts = await listed("prompts/list", "prompts");
    const uris = await listed("resources/list", "resources", "uri");

    for (const server of servers) {
      const wanted = expected(rules, caller, server);
      const served = (name) => (merged ? `${server}__${name}` : name);
      const works = async (method, params) => Boolean((await client.request(method, params)).result);
      for (const tool of Object.keys(TOOLS)) {
        const name = served(tool);
        const params = endpoint === "searched" ? { name: "call_tool", arguments: { name } } : { name };
        const allowed = wanted.tools.includes(tool);
        assert.deepEqual([tools.includes(name), await works("tools/call", params)], [allowed, allowed], name);
        tally[allowed ? "allowed" : "refused"]++;
      }
      const [prompt, uri] = [served("p"), `${server}://doc`];
      const completion = { ref: { type: "ref/prompt", name: prompt }, argument: { name: "a", value: "" } };
      const content = [
        prompts.includes(prompt),
        uris.includes(uri),
        await works("prompts/get", { name: prompt }),
        await works("resources/read", { uri }),
        (await client.request("completion/complete", completion)).result?.completion.values.length === 1,
      ];
      assert.deepEqual(content, Array(5).fill(wanted.content), server);
      if (!merged) assert.equal(await works("acme/wipe", {}), wanted.unknown);

      const methods = heard(server).map(({ method }) => method);
      const called = heard(server).flatMap(({ method, params }) =>
        method === "tools/call" ? params.name : [],
      );
      assert.deepEqual(called, wanted.tools);
      if (!wanted.content) assert.doesNotMatch(methods.join(), /prompts\/get|resources\/read|completion/);
      if (!wanted.unknown) assert.ok(!methods.includes("acme/wipe"));
      if (!wanted.exists) assert.doesNotMatch(methods.join(), /initialize\b|tools\/|prompts\/|resources\//);
    }
    await client.close();
  }

  const holds = async (access, visits) => {
    bridge.reload({ ...settings, access });
    for (const each of visits) await check(access, each);
  };
  const cases = [
    fc.array(rule, { minLength: 5, maxLength: 10 }),
    fc.array(visit, { minLength: 3, maxLength: 3 }),
  ];
  await fc.assert(fc.asyncProperty(...cases, holds), { seed: 16, numRuns: 60, endOnFailure: true });
  t.diagnostic(JSON.stringify(tally));
  assert.ok(
    Object.values(tally).every((count) => count > 20),
    JSON.stringify(tally),
  );
});
