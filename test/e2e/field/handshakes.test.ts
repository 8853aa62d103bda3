import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after, before, describe, test } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { say } from "../../servers/conformance/fixture.ts";
import { INFO } from "../../servers/puppet/puppet.ts";
import { type Bridge, startBridge } from "../../support/bridge.ts";
import { connectOfficialClient } from "../../support/modern-client.ts";
import { textOf } from "../../support/scenes.ts";

const JSON_TYPE = { "content-type": "application/json" };
const NEWEST = { elicitation: { form: {}, url: {} }, sampling: { tools: {} } };

const status = (code: number, body: unknown) => (response) =>
  response.writeHead(code, JSON_TYPE).end(JSON.stringify(body));
const error =
  (code: number, message: string, data?: object, httpStatus = 200) =>
  (response, id) =>
    status(httpStatus, { jsonrpc: "2.0", id, error: { code, message, data } })(response);
const only = (revision: string, refusal) => ({
  refuses: ({ protocolVersion }) => protocolVersion !== revision && refusal,
  agreed: { revision, capabilities: undefined },
});
const strict = (capabilities: object, refuses) => ({
  refuses: ({ capabilities }) => refuses(capabilities),
  agreed: { revision: undefined, capabilities },
});
const unrecognized = (field: string) =>
  error(-32603, `Unrecognized field "${field}", not marked as ignorable`);
const hasKeys = (value = {}) => Object.keys(value).length > 0;

/** How each server meets the probe, or which `initialize` it `refuses` and what it must end up with. */
const SERVERS = {
  "answers the probe with status 500": { probe: status(500, { jsonRpcError: { code: -32603 } }) },
  "answers the probe with an internal error": { probe: error(-32603, "NullPointerException") },
  "answers the probe with status 403": { probe: status(403, "Blocked") },
  "answers the probe with status 202": { probe: (response) => response.writeHead(202).end() },
  "answers the probe with a page": { probe: (response) => response.end("<html>") },
  "cuts the probe's connection": { probe: (response) => response.destroy() },
  "never answers the probe": { probe: () => {} },
  "lists its one revision in the error's data": only(
    "2025-06-18",
    error(-32602, "Unsupported protocol version", { supported: ["2025-06-18"] }),
  ),
  "names its one revision in the message, with status 400": only(
    "2024-11-05",
    error(-32600, "Expected 2024-11-05", undefined, 400),
  ),
  "does not name its one revision": only("2025-03-26", error(-32602, "Invalid protocolVersion")),
  "fails on any key in elicitation": strict(
    { elicitation: {}, sampling: {} },
    ({ elicitation }) => hasKeys(elicitation) && unrecognized("form"),
  ),
  "answers any key in sampling with status 400": strict(
    { elicitation: {}, sampling: {} },
    ({ sampling, elicitation }) =>
      (hasKeys(sampling) || hasKeys(elicitation)) && status(400, "Invalid message format"),
  ),
  "does not know elicitation": strict(
    { sampling: {} },
    ({ elicitation }) => elicitation && unrecognized("elicitation"),
  ),
};

async function connectLegacy(url: string, capabilities = {}) {
  const client = new Client({ name: "old-client", version: "1.0.0" }, { capabilities });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  return client;
}

describe("a legacy server that", { concurrency: true }, () => {
  const scripts = Object.values(SERVERS);
  const MODES = ["per-caller", "single"];
  const ERAS = {
    legacy: connectLegacy,
    modern: (url, capabilities) => connectOfficialClient(url, { capabilities }),
  };
  /** The last `initialize` that was accepted, by path. */
  const accepted = new Map();
  const server = createServer(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const { probe = error(-32601, "Method not found"), refuses } =
      scripts[Number.parseInt(request.url.slice(1), 10)];
    const { id, method, params } = await json(request);
    const reply = (result) => status(200, { jsonrpc: "2.0", id, result })(response);
    if (id === undefined) return response.writeHead(202).end();
    if (method === "server/discover") return probe(response, id);
    if (method !== "initialize") return reply(method === "tools/list" ? { tools: [] } : say("served"));
    if (refuses?.(params)) return refuses(params)(response, id);
    accepted.set(request.url, params);
    reply({ protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo: INFO });
  });
  let origin: string;
  let bridge: Bridge;

  before(async () => {
    await once(server.listen(0, "127.0.0.1"), "listening");
    origin = `http://127.0.0.1:${server.address().port}`;
    const mcpServers = {};
    for (const at of scripts.keys()) {
      for (const sessions of MODES) {
        for (const era in ERAS)
          mcpServers[`${at}-${sessions}-${era}`] = { url: `${origin}/${at}-${sessions}-${era}`, sessions };
      }
    }
    bridge = await startBridge({ config: { mcpServers } });
  });

  after(async () => {
    await bridge.stop();
    server.close().closeAllConnections();
  });

  async function call(connecting) {
    const client = await connecting;
    return textOf({ result: await client.callTool({ name: "work" }).finally(() => client.close()) });
  }

  for (const [at, [does, { agreed }]] of Object.entries(SERVERS).entries()) {
    test(`${does} serves clients of both eras`, async () => {
      // The control. The SDK itself gives up on a server that wants an older revision.
      const direct = call(connectLegacy(`${origin}/${at}`));
      if (agreed?.revision) await assert.rejects(direct);
      else assert.equal(await direct, "served");

      for (const sessions of MODES) {
        for (const [era, connect] of Object.entries(ERAS)) {
          const name = `${at}-${sessions}-${era}`;
          assert.equal(await call(connect(`${bridge.url}/${name}`, NEWEST)), "served", name);
          const { protocolVersion, capabilities } = accepted.get(`/${name}`);
          assert.equal(protocolVersion, agreed?.revision ?? "2025-11-25", name);
          if (agreed?.capabilities) assert.deepEqual(capabilities, agreed.capabilities, name);
        }
      }
    });
  }
});
