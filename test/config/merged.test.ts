import assert from "node:assert/strict";
import { test } from "node:test";
import { fromArgs, fromFile, refusal, save } from "./rig.ts";

const mcpServers = { github: { command: "g" }, play: { command: "p" }, playground: { command: "p" } };
const DEV = { mcpServers, merged: { dev: { servers: ["play*"] } } };
const ALL = Object.keys(mcpServers);

function served(keys, ...args) {
  const { main, merges, servers } = fromFile(keys, {}, args);
  return { main, merges: Object.fromEntries(merges), servers: [...servers.keys()] };
}

test("over HTTP only the named endpoints are merged, unless all are asked for", () => {
  const dev = { servers: ["play", "playground"], search: false };
  assert.deepEqual(served(DEV), { main: undefined, merges: { dev }, servers: ALL });
  assert.deepEqual(served(DEV, "--merge", "--search"), {
    main: "*",
    merges: { dev, "*": { servers: ALL, search: true } },
    servers: ALL,
  });
});

test("on stdio all servers are merged, or those of the endpoint that --server names", () => {
  assert.deepEqual(served(DEV, "--listen", "stdio").merges, { "*": { servers: ALL, search: false } });
  const servers = ["play", "playground"];
  assert.deepEqual(served(DEV, "--listen", "stdio", "--server", "dev", "--search"), {
    main: "dev",
    merges: { dev: { servers, search: true } },
    servers,
  });
});

test("a lone server stays as it is", () => {
  assert.deepEqual(served(DEV, "--merge", "--server", "github"), {
    main: "github",
    merges: {},
    servers: ["github"],
  });
});

for (const [keys, message] of [
  [{ merged: { play: { servers: ["*"] } } }, /merged\.play has the name of a server/],
  [{ merged: { dev: { servers: ["gitlab"] } } }, /merged\.dev\.servers names no enabled server/],
  [{ merged: { dev: { server: ["*"] } } }, /merged\.dev\.servers? is/],
  [{ search: true }, /search is for the endpoint of all servers; add --merge/],
  [{ mcpServers: { a: { command: "a", prefix: "a." } } }, /prefix must be 50 letters/],
]) {
  test(`${JSON.stringify(keys)} stops the start`, () =>
    assert.match(
      refusal(() => fromFile({ mcpServers, ...keys })),
      message,
    ));
}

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
