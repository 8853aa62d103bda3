import assert from "node:assert/strict";
import { test } from "node:test";
import { fromFile, refusal } from "./rig.ts";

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

test("a prefix may have 50 letters, and no more", () => {
  const load = (length) => fromFile({ mcpServers: { a: { command: "a", prefix: "p".repeat(length) } } });
  assert.equal(load(50).servers.get("a").prefix.length, 50);
  assert.match(
    refusal(() => load(51)),
    /prefix must be 50 letters/,
  );
});

for (const [keys, message] of [
  [{ merged: { play: { servers: ["*"] } } }, /merged\.play has the name of a server/],
  [{ merged: { dev: { servers: ["gitlab"] } } }, /merged\.dev\.servers names no enabled server/],
  [{ merged: { dev: { server: ["*"] } } }, /merged\.dev\.servers? is/],
  [{ merged: { "*": { servers: ["*"] } } }, /has the name of the endpoint of all servers/],
  [{ search: true }, /search is for the endpoint of all servers; add --merge/],
  [{ mcpServers: { a: { command: "a", prefix: "a." } } }, /prefix must be 50 letters/],
]) {
  test(`${JSON.stringify(keys)} stops the start`, () =>
    assert.match(
      refusal(() => fromFile({ mcpServers, ...keys })),
      message,
    ));
}
