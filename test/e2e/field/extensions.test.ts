// Events, Skills and extensions to come, between the official v2 client and server.

import assert from "node:assert/strict";
import { once } from "node:events";
import { after, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { EventsClientExtension, generateWebhookSecret } from "@modelcontextprotocol/client/ext/events";
import { SkillsClient } from "@modelcontextprotocol/client/ext/skills";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { WebSocket } from "ws";
import { startNetworkServers } from "../../servers/conformance/network.ts";
import { SocketTransport } from "../../servers/conformance/socket-transport.ts";
import { extendedServers } from "../../servers/extensions.ts";
import { stdioBridge, testServer } from "../../support/bridge.ts";
import { startFleet } from "../../support/fleet.ts";
import { Journal } from "../../support/journal.ts";
import { MODERN, MODERN_META, modernClient } from "../../support/modern-client.ts";
import { CALLERS, scenes } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";

const SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId";
const ANN = { "x-user": "ann" };

describe("the official extensions", async () => {
  const network = await startNetworkServers(extendedServers());
  const mcpServers = {
    stdio: { ...testServer("extensions-stdio.ts"), sessions: "single" },
    http: { url: network.modern.http },
    websocket: { url: network.modern.ws },
  };
  const fleet = await startFleet(2, { config: { ...CALLERS, mcpServers } });
  after(async () => {
    await fleet.stop();
    await network.stop();
  });

  const http = (url) => new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: ANN } });
  const CLIENTS = {
    "HTTP, on one replica": (server) => http(fleet.urls(server)[0]),
    "HTTP, on the other replica": (server) => http(fleet.urls(server)[1]),
    WebSocket: (server) => new SocketTransport(new WebSocket(fleet.urls(server)[1], "mcp", { headers: ANN })),
    stdio: (server) =>
      new StdioClientTransport({
        ...stdioBridge({ config: { mcpServers: { [server]: mcpServers[server] } } }),
        stderr: "ignore",
      }),
  };

  async function useBoth(t, transport) {
    const events = new EventsClientExtension({ pollIntervalFloorMs: 20 });
    const client = new Client(
      { name: "test", version: "1" },
      { versionNegotiation: { mode: { pin: MODERN } }, extensions: [events] },
    );
    await client.connect(transport);
    t.after(() => client.close());
    for (const delivery of ["poll", "push"] as const) {
      const room = `${t.name} ${delivery}`;
      const subscription = await events.subscribe({ name: "said", arguments: { room }, delivery });
      await client.callTool({ name: "emit", arguments: { room: "elsewhere" } });
      await client.callTool({ name: "emit", arguments: { room } });
      assert.deepEqual((await subscription[Symbol.asyncIterator]().next()).value.data, { room });
      await subscription.cancel();
    }
    const skills = new SkillsClient(client);
    const [skill] = (await skills.list()).skills;
    assert.equal((await skills.read(skill, "references/style.md")).text, "Keep names plain.\n");
  }

  const SOON = { timeout: 60_000 };
  test("work on a direct connection", SOON, (t) => useBoth(t, http(network.modern.http)));

  for (const server of Object.keys(mcpServers)) {
    for (const [name, transport] of Object.entries(CLIENTS)) {
      test(`work for a client on ${name} and a server on ${server}`, SOON, (t) =>
        useBoth(t, transport(server)),
      );
    }

    const as =
      (caller, replica) =>
      (method, params, id = 1) =>
        modernClient(fleet.urls(server)[replica], { id }).open(method, params, {
          headers: { "x-user": caller, "mcp-name": params.name, "mcp-param-room": params.arguments.room },
        });
    const [ann, bob] = [as("ann", 0), as("bob", 1)];

    test(`keep two callers' streams of one id apart, on ${server}`, SOON, async () => {
      const anns = await ann("events/stream", { name: "said", arguments: { room: "a" } }, "mine");
      const bobs = await bob("events/stream", { name: "said", arguments: { room: "b" } }, "mine");
      await Promise.all([anns, bobs].map((stream) => stream.next("notifications/events/active")));
      bobs.close();
      for (const room of ["b", "a"])
        await (await bob("tools/call", { name: "emit", arguments: { room } })).done;
      const { params } = await anns.next("notifications/events/event");
      assert.deepEqual([params.data, params._meta[SUBSCRIPTION_ID]], [{ room: "a" }, "mine"]);
      anns.close();
    });

    test(`let only its maker refresh or end a webhook subscription, on ${server}`, SOON, async () => {
      const url = `https://hooks.test/${server}`;
      const outcome = async (caller, method) => {
        const delivery = { mode: "webhook", url, secret: generateWebhookSecret() };
        const { error } = await (await caller(method, { name: "said", arguments: { room: "w" }, delivery }))
          .done;
        return error?.message.slice(0, 14) ?? "done";
      };
      const steps = [
        [ann, "events/subscribe", "done"],
        [bob, "events/subscribe", "Another caller"],
        [bob, "events/unsubscribe", "Another caller"],
        [as("ann", 1), "events/subscribe", "done"],
        [ann, "events/unsubscribe", "done"],
        [bob, "events/subscribe", "done"],
      ];
      for (const [caller, method, expected] of steps) assert.equal(await outcome(caller, method), expected);
    });
  }

  test("offer a legacy client Skills, and not Events", SOON, async () => {
    const session = await openSession(fleet.urls("http")[0], { headers: ANN });
    assert.deepEqual(Object.keys(session.hello.capabilities.extensions), ["io.modelcontextprotocol/skills"]);
    assert.equal((await session.request("skills/list")).result.skills.length, 1);
    assert.equal((await session.request("events/stream", { name: "said" })).error.code, -32601);
  });
});

scenes("an extension that the bridge does not know", { ...CALLERS, timeouts: { callMs: 2000 } }, (scene) => {
  const tick = (watch) => watch.notify("acme/tick", { _meta: { [SUBSCRIPTION_ID]: watch.id } });

  for (const over of ["http", "stdio", "websocket"] as const) {
    scene(`keeps its name and its subscription's id, on ${over}`, { era: "modern", over }, async (it) => {
      it.server.script.on = { "acme/watch": tick };
      const stream = await it.client.open(
        "acme/watch",
        { topic: "t" },
        { id: "w", headers: { "mcp-name": "t" } },
      );
      const watch = await it.server.next("acme/watch");
      assert.equal(watch.headers?.["mcp-name"], over === "http" ? "t" : undefined);
      // A subscription outlasts `callMs`.
      await sleep(2500);
      tick(watch);
      watch.reply({ resultType: "complete", _meta: { [SUBSCRIPTION_ID]: watch.id } });
      const { notifications, result } = await stream.done;
      const ids = [...notifications.map(({ params }) => params), result].map(
        ({ _meta }) => _meta[SUBSCRIPTION_ID],
      );
      assert.deepEqual(ids, ["w", "w", "w"]);
    });
  }

  scene("gets an Mcp-Name for a client that has no headers", { era: "modern", over: "http" }, async (it) => {
    it.server.script.on = { "acme/watch": tick };
    const socket = new WebSocket(it.url, "mcp", { headers: ANN });
    const heard = new Journal();
    socket.on("message", (data) => heard.add(JSON.parse(String(data))));
    await once(socket, "open");
    socket.send(
      JSON.stringify({
        jsonrpc: "2.0",
        id: 77,
        method: "acme/watch",
        params: { name: "n", _meta: MODERN_META },
      }),
    );
    assert.equal((await it.server.next("acme/watch")).headers["mcp-name"], "n");
    assert.equal((await heard.next(() => true, "a tick")).params._meta[SUBSCRIPTION_ID], 77);
    socket.close();
  });

  scene("cannot name another caller's subscription to the server", { era: "modern" }, async (it) => {
    it.server.script.on = {
      "acme/watch": tick,
      "acme/stop": ({ reply }) => reply({ resultType: "complete" }),
    };
    const stream = await it.client.open("acme/watch");
    const { id } = await it.server.next("acme/watch");
    await it.as("bob").request("acme/stop", {}, { meta: { [SUBSCRIPTION_ID]: id } });
    assert.ok(!(SUBSCRIPTION_ID in (await it.server.next("acme/stop")).params._meta));
    stream.close();
  });
});
