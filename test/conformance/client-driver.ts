// The command that the suite runs for a client scenario. It puts the bridge between itself and the scenario's
// server, and speaks the other era to it over stdio. So it takes no part in HTTP, OAuth or the server's era.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import type { Wire } from "../servers/conformance/fixture.ts";
import { stdioBridge } from "../support/bridge.ts";

const url = process.argv[2];
const scenario = String(process.env.MCP_CONFORMANCE_SCENARIO);
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const speaksLegacy = process.env.MCP_CONFORMANCE_PROTOCOL_VERSION === "2026-07-28";

const INFO = { name: "conformance-driver", version: "1.0.0" };
const CAPABILITIES = { elicitation: {}, sampling: {}, roots: {} };
const MODERN_META = {
  "io.modelcontextprotocol/protocolVersion": "2026-07-28",
  "io.modelcontextprotocol/clientInfo": INFO,
  "io.modelcontextprotocol/clientCapabilities": CAPABILITIES,
};
/** In these the bridge must give up the login, and say so. */
const REFUSED =
  /^auth\/(resource-mismatch|scope-retry-limit|metadata-issuer-mismatch|iss-(supported-missing|wrong-issuer|unexpected|normalized))$/;

/** These judge every request as a modern one, so the bridge must not try the driver's `initialize` first. */
const era = ["request-metadata", "http-standard-headers"].includes(scenario) ? "modern" : "auto";

/** Whoever has a secret knows who issued it, and the bridge must be told. The suite's context leaves that out. */
async function issuerOfSecret(): Promise<string> {
  const metadata: Wire = await (
    await fetch(new URL("/.well-known/oauth-protected-resource/mcp", url))
  ).json();
  return metadata.authorization_servers[0];
}

const oauth = {
  grant: scenario.startsWith("auth/client-credentials") ? "client_credentials" : undefined,
  clientId: context.client_id,
  clientSecret: context.client_secret,
  issuer: context.client_secret && (await issuerOfSecret()),
  privateKey: context.private_key_pem,
  signingAlgorithm: context.signing_algorithm,
  // An id that the scenario expects. Nobody fetches it.
  clientMetadataUrl:
    scenario === "auth/basic-cimd" ? "https://conformance-test.local/client-metadata.json" : undefined,
};
const { command, args, env } = stdioBridge({
  config: { mcpServers: { scenario: { url, oauth, era } } },
  env: { BROWSER: fileURLToPath(new URL("browser.mjs", import.meta.url)) },
});
const bridge = spawn(command, args, { env, stdio: ["pipe", "pipe", "inherit"] });
const closed = once(bridge, "close");
process.on("SIGTERM", () => bridge.kill());

class ErrorReply extends Error {}

const waiting = new Map<number, (response: Wire) => void>();
const send = (message: object) => bridge.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);

createInterface({ input: bridge.stdout }).on("line", async (line) => {
  const message = JSON.parse(line);
  if (!message.method) waiting.get(message.id)?.(message);
  else if ("id" in message) send({ id: message.id, result: await answer(message) });
});

async function request(method: string, params: object = {}): Promise<Wire> {
  const id = waiting.size;
  send({ id, method, params: speaksLegacy ? params : { ...params, _meta: MODERN_META } });
  const { result, error }: Wire = await new Promise((resolve) => waiting.set(id, resolve));
  if (error) throw new ErrorReply(`${method} failed: ${JSON.stringify(error)}`);
  if (speaksLegacy || result.resultType !== "input_required") return result;

  const inputResponses: Wire = {};
  for (const key in result.inputRequests) inputResponses[key] = await answer(result.inputRequests[key]);
  return request(method, { ...params, inputResponses, requestState: result.requestState });
}

/** Accepts a form as it is shown: with its defaults, if they have crossed the bridge. */
async function answer({ method, params }: Wire) {
  if (method === "roots/list") return { roots: [] };
  if (scenario === "sep-2322-client-request-state") await callTool("test_mrtr_unrelated");
  const fields = Object.entries<Wire>(params.requestedSchema.properties);
  return {
    action: "accept",
    content: Object.fromEntries(fields.map(([name, field]) => [name, field.default])),
  };
}

function callTool(name: string, args: object = {}) {
  return request("tools/call", { name, arguments: args });
}

async function callAll(tools: Wire[], args?: object) {
  for (const { name } of tools) await callTool(name, args);
}

/** What a user does after listing the tools, where it is not to call each of them. */
const STEPS: Record<string, (tools: Wire[]) => unknown> = {
  tools_call: (tools) => callAll(tools, { a: 2, b: 3 }),
  "json-schema-ref-no-deref": (tools) => assert.match(tools[0].inputSchema.properties.profile.$ref, /^http/),
  "json-schema-2020-12-preservation": (tools) =>
    callTool("json_schema_echo", {
      schema: tools.find(({ name }) => name === "json_schema_2020_12_tool").inputSchema,
    }),
  "http-invalid-tool-headers": (tools) => callAll(tools, { region: "us-west1" }),
  async "http-custom-headers"() {
    for (const call of context.toolCalls) await callTool(call.name, call.arguments);
  },
  async "http-standard-headers"(tools) {
    await callAll(tools);
    for (const { uri } of (await request("resources/list")).resources)
      await request("resources/read", { uri });
    for (const { name } of (await request("prompts/list")).prompts) await request("prompts/get", { name });
  },
};

async function drive() {
  if (speaksLegacy) {
    await request("initialize", {
      protocolVersion: "2025-11-25",
      capabilities: CAPABILITIES,
      clientInfo: INFO,
    });
    send({ method: "notifications/initialized" });
  }
  const { tools } = await request("tools/list");
  await (STEPS[scenario] ?? callAll)(tools);
}

const finished = REFUSED.test(scenario) ? assert.rejects(drive, ErrorReply) : drive();
const exited = closed.then(([code]) => `the bridge exited with ${code}`);
console.log(await Promise.race([finished.then(() => "done", String), exited]));
bridge.stdin.end();
await closed;
