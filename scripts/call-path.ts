// Lists the files of src that one plain call crosses, by V8's coverage: a modern HTTP client, a legacy stdio
// server, default settings and a warm bridge. Run `npm run build` first.

import assert from "node:assert/strict";
import { Session } from "node:inspector/promises";
import { fileURLToPath } from "node:url";

const MAX_FILES = 40;
const WARM_CALLS = 50;
const DIST = new URL("../dist/", import.meta.url).href;
const SERVER = fileURLToPath(import.meta.resolve("@modelcontextprotocol/server-everything/dist/index.js"));
const REVISION = "2026-07-28";

const inspector = new Session();
inspector.connect();
await inspector.post("Profiler.enable");
await inspector.post("Profiler.startPreciseCoverage", { callCount: true });

const { createBridge }: typeof import("../src/index.ts") = await import(`${DIST}index.js`);
const bridge = await createBridge({
  listen: "http://127.0.0.1:0/mcp",
  logLevel: "warn",
  mcpServers: { everything: { command: process.execPath, args: [SERVER] } },
});

async function call(): Promise<void> {
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  const params = { name: "echo", arguments: { message: "hello" }, _meta };
  const response = await fetch(String(bridge.url), {
    method: "POST",
    headers: {
      "content-type": "application/json",
      "mcp-protocol-version": REVISION,
      "mcp-method": "tools/call",
      "mcp-name": params.name,
    },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params }),
  });
  assert.match(await response.text(), /Echo: hello/);
}

/** The functions that have run since the last time, by file. */
async function crossed(): Promise<string[]> {
  const { result } = await inspector.post("Profiler.takePreciseCoverage");
  return result.flatMap(({ url, functions }) => {
    const ran = functions.filter(({ ranges }) => ranges[0]?.count).map(({ functionName }) => functionName);
    if (!url.startsWith(DIST) || ran.length === 0) return [];
    return `${url.slice(DIST.length).replace(/js$/, "ts").padEnd(40)}${ran.filter(Boolean).join(", ")}`;
  });
}

for (let calls = 0; calls < WARM_CALLS; calls++) await call();
await crossed();
await call();
const files = await crossed();
await bridge.close();

console.log(`${files.sort().join("\n")}\n\n${files.length} files; the limit is ${MAX_FILES}.`);
process.exitCode = files.length > MAX_FILES ? 1 : 0;
