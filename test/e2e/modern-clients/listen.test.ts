// Notifications of a legacy server for a modern client: on a listen, and on a call's own stream.

import assert from "node:assert/strict";
import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import type { Wire } from "../../servers/conformance/fixture.ts";
import { CALLERS, scenes, textOf } from "../../support/scenes.ts";
import { openSession, sendHttp } from "../../support/session-client.ts";

const UPDATED = "notifications/resources/updated";
const TOOLS_CHANGED = "notifications/tools/list_changed";
const SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId";

const atLevel = (level: string) => ({ meta: { "io.modelcontextprotocol/logLevel": level } });
const methodsOf = ({ notifications }: Wire) =>
  notifications.map(({ method }: Wire) => method.replace("notifications/", ""));
const urisOf = (messages: Wire[]) => messages.map(({ params }) => params.uri);

scenes("notifications", { ...CALLERS, limits: { listenersPerCaller: 3 } }, (scene) => {
  scene(
    "a listen gets what it asked for, under its id, and no other caller's",
    async ({ client, as, server }) => {
      const filter = { toolsListChanged: true, resourceSubscriptions: ["note:1"] };
      const mine = await client.listen(filter, { id: "mine" });
      const other = await as("bob").listen({ ...filter, promptsListChanged: true });
      assert.deepEqual(mine.acknowledged.params, {
        notifications: filter,
        _meta: { [SUBSCRIPTION]: "mine" },
      });

      const [ann, bob] = server.live;
      ann.notify("prompts/list_changed");
      ann.notify("resources/updated", { uri: "note:10" });
      ann.notify("message", { level: "error", data: "no call's" });
      ann.notify("tools/list_changed");
      ann.notify("resources/updated", { uri: "note:1" });
      assert.deepEqual((await mine.next(UPDATED)).params, {
        uri: "note:1",
        _meta: { [SUBSCRIPTION]: "mine" },
      });
      assert.deepEqual(methodsOf(mine), [
        "subscriptions/acknowledged",
        "tools/list_changed",
        "resources/updated",
      ]);
      bob.notify("prompts/list_changed");
      await other.next("notifications/prompts/list_changed");
      assert.equal(other.notifications.length, 2);
    },
  );

  scene(
    "the acknowledgement waits for the subscriptions, and names those in place",
    { on: { "resources/subscribe": () => {} } },
    async ({ client, server }) => {
      const listening = client.listen({ resourceSubscriptions: ["note:1", "note:gone"] });
      const [good, bad] = [
        await server.next("resources/subscribe"),
        await server.next("resources/subscribe"),
      ];
      good.reply();
      good.notify("resources/updated", { uri: "note:1" });
      await good.session.sync();
      bad.fail(-32002, "No such resource");
      const listen = await listening;
      assert.deepEqual(listen.acknowledged.params.notifications, { resourceSubscriptions: ["note:1"] });
      await listen.next(UPDATED);
      assert.deepEqual(methodsOf(listen), ["subscriptions/acknowledged", "resources/updated"]);
    },
  );

  scene(
    "what the server does not offer is not acknowledged, but any list that it has may change by a reload",
    { capabilities: { tools: {}, resources: {} } },
    async ({ client, server }) => {
      const { acknowledged } = await client.listen({
        toolsListChanged: true,
        promptsListChanged: true,
        resourceSubscriptions: ["note:1"],
      });
      assert.deepEqual(acknowledged.params.notifications, { toolsListChanged: true });
      assert.deepEqual(server.seen("resources/subscribe"), []);
    },
  );

  scene("listens share a subscription, which ends with the last of them", async ({ client, server }) => {
    const first = await client.listen({ resourceSubscriptions: ["note:1", "note:own"] });
    const second = await client.listen({ resourceSubscriptions: ["note:1"] });
    assert.deepEqual(urisOf(server.seen("resources/subscribe")), ["note:1", "note:own"]);
    first.close();
    assert.equal((await server.next("resources/unsubscribe")).params.uri, "note:own");
    server.live[0].notify("resources/updated", { uri: "note:1" });
    await second.next(UPDATED);
    second.close();
    await server.next("resources/unsubscribe");
    assert.deepEqual(urisOf(server.seen("resources/unsubscribe")), ["note:own", "note:1"]);
  });

  scene(
    "an update of a part reaches the listen on the whole, whoever else listens",
    async ({ client, server }) => {
      const folder = await client.listen({
        toolsListChanged: true,
        resourceSubscriptions: ["file:///docs"],
      });
      const file = await client.listen({ resourceSubscriptions: ["file:///docs/a"] });
      for (const uri of ["file:///docs/b", "file:///docsets", "file:///docs/a"])
        server.live[0].notify("resources/updated", { uri });
      server.live[0].notify("tools/list_changed");
      assert.equal((await file.next(UPDATED)).params.uri, "file:///docs/a");
      await folder.next(TOOLS_CHANGED);
      assert.deepEqual(urisOf(folder.notifications.slice(1, -1)), ["file:///docs/b", "file:///docs/a"]);
    },
  );

  for (const over of ["stdio", "http"] as const) {
    scene(
      `a listen alone brings a lost server back on ${over}, with its subscriptions`,
      { over },
      async ({ client, server, remote }) => {
        const listen = await client.listen({ toolsListChanged: true, resourceSubscriptions: ["note:1"] });
        const { session } = await server.next("resources/subscribe");
        await (over === "stdio" ? session.crash() : remote.stop().then(remote.start));
        const restored = await server.next("resources/subscribe");
        assert.notEqual(restored.session, session);
        await listen.next(TOOLS_CHANGED);
        restored.session.notify("resources/updated", { uri: "note:1" });
        await listen.next(UPDATED);
      },
    );
  }

  scene("a listen over the caller's limit is 503", async ({ client, as }) => {
    for (let count = 0; count < 3; count++) await client.listen({ toolsListChanged: true });
    const { status, error } = await client.request("subscriptions/listen", { notifications: {} });
    assert.equal(status, 503);
    assert.match(error.message, /listenersPerCaller \(3\)/);
    await as("bob").listen({ toolsListChanged: true });
  });

  scene("a silent call becomes a stream with keep-alive comments", async ({ client, server }) => {
    const silent = await client.open("tools/call", { name: "job" });
    (await server.next("job")).say("at last");
    const exchange = await silent.done;
    assert.match(exchange.text, /^:.*\n/);
    assert.equal(textOf(exchange), "at last");
  });

  scene("a legacy client's idle streams get keep-alive comments too", async ({ url }) => {
    const headers = { "x-user": "ann" };
    const old = await openSession(url, { headers });
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "job" } });
    const streams = await Promise.all([
      sendHttp(url, { method: "POST", headers: old.headers }, body),
      sendHttp(url, { headers: old.headers }),
      sendHttp(url.replace("/mcp", "/sse"), { headers }),
    ]);
    async function firstComment(input: IncomingMessage) {
      for await (const line of createInterface({ input })) if (line.startsWith(":")) return line;
    }
    assert.deepEqual(await Promise.all(streams.map(firstComment)), Array(3).fill(": keep-alive"));
    for (const stream of streams) stream.destroy();
  });

  scene("progress reaches its own call, though two use one token", async ({ client, server }) => {
    const options = { capabilities: {}, meta: { progressToken: "same" } };
    const replies = [1, 2].map((n) => client.callTool("job", { n }, options));
    const calls = [await server.next("job"), await server.next("job")];
    for (const { notify, params } of calls)
      notify("progress", { ...params._meta, progress: params.arguments.n, message: "é" });
    for (const call of calls) call.say("done");
    assert.deepEqual(
      (await Promise.all(replies)).map(({ notifications }) => notifications.map(({ params }) => params)),
      [1, 2].map((progress) => [{ progressToken: "same", progress, message: "é" }]),
    );
  });

  scene("log messages go to a call that set a level, from that level up", async ({ client, server }) => {
    server.script.on = {
      "tools/call": (call) => {
        for (const level of ["debug", "warning", "error"]) call.notify("message", { level, data: level });
        call.say("done");
      },
    };
    const heard = async (options = {}) =>
      (await client.callTool("job", {}, options)).notifications.map(({ params }) => params.data);
    assert.deepEqual(await heard(), []);
    assert.deepEqual(await heard(atLevel("error")), ["error"]);
    assert.deepEqual(await heard(atLevel("debug")), ["debug", "warning", "error"]);
    assert.deepEqual(await heard(atLevel("warning")), ["warning", "error"]);
    assert.deepEqual(await heard(), []);
    assert.deepEqual(
      server.seen("logging/setLevel").map(({ params }) => params.level),
      ["error", "debug"],
    );
  });

  scene(
    "a call gets its log messages though an earlier one was just cancelled",
    async ({ client, server }) => {
      const options = { ...atLevel("debug"), capabilities: {} };
      const stop = new AbortController();
      const cancelled = assert.rejects(client.callTool("job", {}, { ...options, signal: stop.signal }));
      await server.next("job");
      stop.abort();
      await Promise.all([cancelled, server.next("notifications/cancelled")]);
      const reply = client.callTool("job", {}, options);
      const call = await server.next("job");
      call.notify("message", { level: "info", data: "working" });
      call.say("done");
      assert.deepEqual(methodsOf(await reply), ["message"]);
    },
  );

  scene("a log message whose call is not known goes to none", async ({ client, server }) => {
    const replies = [1, 2].map(() => client.callTool("job", {}, { ...atLevel("debug"), capabilities: {} }));
    const calls = [await server.next("job"), await server.next("job")];
    calls[0].notify("message", { level: "error", data: "whose?" });
    for (const call of calls) call.say("done");
    assert.deepEqual((await Promise.all(replies)).flatMap(methodsOf), []);
  });
});

scenes("a flood of notifications", { ...CALLERS, limits: { heldBytes: 16 * 1024 * 1024 } }, (scene) => {
  scene("a reader that has stopped is cut off, and the others go on", async ({ client, server, url }) => {
    const healthy = await client.listen({ toolsListChanged: true });
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": "2026-07-28",
      "io.modelcontextprotocol/clientCapabilities": { elicitation: { form: {}, url: {} }, sampling: {} },
    };
    const params = { notifications: { resourceSubscriptions: ["note:1"] }, _meta };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "subscriptions/listen", params });
    const { hostname, port, pathname, host } = new URL(url);
    const stalled = connect(Number(port), hostname).on("error", () => {});
    await once(stalled, "connect");
    const head = [
      `POST ${pathname} HTTP/1.1`,
      `Host: ${host}`,
      "X-User: ann",
      "Content-Type: application/json",
      `Content-Length: ${body.length}`,
      "MCP-Protocol-Version: 2026-07-28",
      "Mcp-Method: subscriptions/listen",
    ];
    stalled.write(`${head.join("\r\n")}\r\n\r\n${body}`);
    const { session } = await server.next("resources/subscribe");
    const padding = "x".repeat(100_000);
    for (let sent = 0; server.seen("resources/unsubscribe").length === 0; sent++) {
      assert.ok(sent < 500, "50 MB wait for one reader");
      session.notify("resources/updated", { uri: "note:1", padding });
      await session.sync();
    }
    stalled.destroy();
    session.notify("tools/list_changed");
    await healthy.next(TOOLS_CHANGED);
  });
});
