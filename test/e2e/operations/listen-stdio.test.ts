// The bridge as a desktop client's child process.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { describe, test } from "node:test";
import type { Wire } from "../../servers/conformance/fixture.ts";
import { Puppet, type Script } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { stdioBridge } from "../../support/bridge.ts";
import { Journal } from "../../support/journal.ts";
import { MODERN } from "../../support/modern-client.ts";
import { isRunning } from "../../support/processes.ts";
import { accept, questionsOf, retryOf } from "../../support/questions.ts";
import { textOf } from "../../support/scenes.ts";
import { greeting } from "../../support/session-client.ts";

const MIB = 1024 * 1024;
const _meta = {
  "io.modelcontextprotocol/protocolVersion": MODERN,
  "io.modelcontextprotocol/clientCapabilities": { elicitation: {} },
};

async function start(t: Wire, script: Script = {}, serverArgs: string[] = []) {
  const server = new Puppet(script);
  const { settings, stop } = await serveOnStdio(server, serverArgs);
  const { command, args, env } = stdioBridge({
    args: ["--log-level", "trace", "--", settings.command, ...settings.args],
    env: { NODE_OPTIONS: "--max-old-space-size=64" },
  });
  const child = spawn(command, args, { env, stdio: ["pipe", "pipe", "ignore"] });
  const exited = once(child, "close");
  t.after(() => [child.kill(), stop()]);
  const output = new Journal<Wire>();
  // A line that is no JSON throws, which fails the test.
  createInterface({ input: child.stdout }).on("line", (line) => output.add(JSON.parse(line)));
  const send = (message: object) => child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  const request = (id: unknown, method: string, params?: object) => {
    send({ id, method, params });
    return output.next((message) => !message.method && message.id === id, `the reply to ${id}`);
  };
  return { server, child, exited, output, send, request };
}

describe("--listen stdio", { concurrency: true, timeout: 120_000 }, () => {
  test("writes only protocol, gives the client's roots, and ends with its input, children and all", async (t) => {
    const script = { started: ({ socket }: Wire) => socket.write("A banner\n") };
    const { server, child, exited, output, send, request } = await start(t, script, ["stubborn", "parent"]);
    const hello = request(0, "initialize", greeting({ capabilities: { roots: { listChanged: true } } }));
    send({ method: "notifications/initialized" });
    send({ id: 1, method: "tools/call", params: { name: "job" } });
    assert.equal((await hello).result.serverInfo.name, "puppet");
    const call = await server.next("job");
    assert.equal(server.seen("notifications/initialized").length, 1);
    const roots = call.request("roots/list");
    send({ id: (await output.next(({ method }) => method === "roots/list")).id, result: { roots: [] } });
    assert.deepEqual((await roots.answer).result, { roots: [] });

    const grandchild = await server.started.next(({ args }) => args.includes("grandchild"));
    child.stdin.end();
    assert.deepEqual(await exited, [0, null]);
    assert.deepEqual([call.session.pid, grandchild.pid].filter(isRunning), []);
    assert.ok(output.entries.every(({ jsonrpc }) => jsonrpc === "2.0"));
  });

  test("serves a modern client: questions, a listen, cancellation and bad input", async (t) => {
    const { server, child, output, send, request } = await start(t);
    const ask = { name: "ask", _meta };
    const parked = await request(1, "tools/call", ask);
    questionsOf(parked);
    child.stdin.write("{broken\n");
    assert.equal((await output.next(({ id }) => id === null)).error.code, -32700);
    assert.equal((await request(2, "ping", { _meta })).error.code, -32601);
    assert.equal(textOf(await request(3, "tools/call", retryOf(ask, parked, "word"))), "word");

    send({
      id: "ear",
      method: "subscriptions/listen",
      params: { notifications: { resourceSubscriptions: ["note:1"] }, _meta },
    });
    const { params } = await output.next(
      ({ method }) => method === "notifications/subscriptions/acknowledged",
    );
    assert.equal(params._meta["io.modelcontextprotocol/subscriptionId"], "ear");
    send({ id: "work", method: "tools/call", params: { name: "job", _meta } });
    const call = await server.next("job");
    for (const requestId of ["ear", "work"])
      send({ method: "notifications/cancelled", params: { requestId } });
    await server.next("resources/unsubscribe");
    assert.equal((await server.next("notifications/cancelled")).params.requestId, call.id);
    await request(4, "tools/list", { _meta });
    assert.ok(!output.entries.some(({ id }) => id === "work"));
  });

  test("takes a line of requestBytes, and refuses a longer one, even one larger than its heap", async (t) => {
    const { server, child, output } = await start(t);
    function call(id: number, size: number) {
      const message = (padding: string) =>
        JSON.stringify({
          jsonrpc: "2.0",
          id,
          method: "tools/call",
          params: { name: "where", arguments: { padding }, _meta },
        });
      child.stdin.write(`${message("x".repeat(size - message("").length))}\n`);
      return output.next((reply) => reply.id === id, `the reply to ${id}`);
    }
    assert.match((await call(1, 8 * MIB + 1)).error.message, /8388608 bytes \(limits.requestBytes\)/);
    assert.match((await call(2, 80 * MIB)).error.message, /limits.requestBytes/);
    assert.equal(textOf(await call(3, 8 * MIB)), "legacy 0");
    assert.equal(server.seen("where").length, 1);
  });

  test("serves a client that probes as modern and then shakes hands", async (t) => {
    const { output, send, request } = await start(t);
    await request(1, "server/discover", { _meta });
    await request(2, "initialize", greeting());
    send({ method: "notifications/initialized" });
    const asking = request(3, "tools/call", { name: "ask" });
    send({
      id: (await output.next(({ method }) => method === "elicitation/create")).id,
      result: accept("word"),
    });
    assert.equal(textOf(await asking), "word");
  });

  test("answers a script that closes its input behind its requests", async (t) => {
    const { child, exited, output, send } = await start(t);
    send({ id: 1, method: "initialize", params: greeting() });
    send({ method: "notifications/initialized" });
    send({ id: 2, method: "tools/call", params: { name: "where" } });
    child.stdin.end();
    assert.deepEqual(await exited, [0, null]);
    assert.deepEqual(
      output.entries.map(({ id, result }) => result && id),
      [1, 2],
    );
  });

  test("ends when its client stops reading for good", async (t) => {
    const { server, child, exited, send, request } = await start(t);
    await request(1, "initialize", greeting());
    child.stdout.destroy();
    send({ id: 2, method: "ping" });
    assert.deepEqual(await exited, [0, null]);
    assert.deepEqual(server.started.entries.map(({ pid }) => pid).filter(isRunning), []);
  });
});
