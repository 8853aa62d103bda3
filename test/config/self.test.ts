import assert from "node:assert/strict";
import { test } from "node:test";
import { settingsFrom } from "../../src/config/load.ts";
import { fromArgs, fromFile, save } from "./rig.ts";

test("an entry that is this bridge, by its command or its address, is skipped with a warning", () => {
  const file = save({}, "self.json");
  const other = save({}, "other.json");
  const entries = {
    npx: { command: "npx", args: ["-y", "mcp-bridge", `--config=${file}`, "--listen", "stdio"] },
    byVariable: { command: "mcp-bridge", env: { MCP_BRIDGE_CONFIG: file } },
    address: { url: "http://localhost:8808/mcp" },
    otherFile: { command: "mcp-bridge", args: ["--config", other] },
    otherProgram: { command: "viewer", args: ["--config", file] },
    otherPort: { url: "http://localhost:8809/mcp" },
  };
  const { servers, warnings } = fromArgs(["--config", save({ mcpServers: entries }, "self.json"), "--merge"]);
  assert.deepEqual([...servers.keys()], ["otherFile", "otherProgram", "otherPort"]);
  assert.equal(warnings.filter((warning) => /is this bridge itself/.test(warning)).length, 3);
});

for (const [listen, url, own] of [
  ["http://127.0.0.1:8808/mcp", "ws://127.0.0.1:8808/mcp/", true],
  ["http://0.0.0.0:8808/mcp", "http://127.0.0.1:8808/sse", true],
  ["http://10.0.0.5:8808/mcp", "http://10.0.0.5:8808/mcp", true],
  ["http://127.0.0.1/mcp", "http://localhost/mcp", true],
  ["http://127.0.0.1:8808/mcp", "http://127.0.0.1:8808/mcp/tried", true],
  ["http://127.0.0.1:8808/mcp", "http://127.0.0.1:8808/mcp/other", false],
  ["http://127.0.0.1:0/mcp", "http://localhost/mcp", false],
  ["http://127.0.0.1/mcp", "https://localhost/mcp", false],
  ["http://10.0.0.5:8808/mcp", "http://127.0.0.1:8808/mcp", false],
  ["http://127.0.0.2:8808/mcp", "http://127.0.0.1:8808/mcp", false],
]) {
  test(`for a bridge on ${listen}, ${url} is ${own ? "itself" : "another server"}`, () => {
    const mcpServers = { tried: { url }, other: { command: "x" } };
    assert.equal(fromFile({ listen, auth: { anonymous: true }, mcpServers }).servers.has("tried"), !own);
  });
}

test("a server that the command line or a program names is kept, so that the doctor can check a running bridge", () => {
  const url = "http://127.0.0.1:8808/mcp";
  assert.equal(fromArgs(["--upstream", url]).servers.size, 1);
  assert.equal(settingsFrom({ mcpServers: { running: { url } } }).servers.size, 1);
});
