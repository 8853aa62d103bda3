import assert from "node:assert/strict";
import { once } from "node:events";
import { describe, test } from "node:test";
import { clientOf } from "../../support/fleet.ts";
import { reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { MODERN_META, modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { ASKABLE } from "../../support/questions.ts";
import { scenes } from "../../support/scenes.ts";
import { rawCall, socketTo } from "../../support/unread.ts";
import { as, capped, KIB, ledger, legacy, MIB, overloaded, refused, SLOW } from "./rig.ts";

const HELD_BYTES = 8 * 1024 * 1024;

describe("what a client leaves in its sessions, with a heap of 64 MB", { ...SLOW, concurrency: 3 }, () => {
  const padding = "x".repeat(512 * KIB);
  const _meta = { padding };
  const info = (more) => ({ clientInfo: { name: "client", version: "1", ...more } });
  const again = (make) => async (url) => {
    const session = await legacySession("streamable", url);
    return (at) => make(session, at);
  };
  const sessions = (greeting) => (url) => async () =>
    (await legacySession("streamable", url, { greeting })).greeting;

  for (const [what, server, prepare] of [
    [
      "long subscriptions",
      "legacy",
      again((session, at) => session.request("resources/subscribe", { uri: at + padding })),
    ],
    [
      "padded subscriptions",
      "legacy",
      again((session, at) => session.request("resources/subscribe", { uri: `test://resource/${at}`, _meta })),
    ],
    [
      "padded subscriptions",
      "modern",
      again((session, at) => session.request("resources/subscribe", { uri: `test://resource/${at}`, _meta })),
    ],
    ["long client names", "modern", sessions(info({ description: padding }))],
    ["padded handshakes", "modern", sessions({ ...info(), _meta })],
    ["large capabilities", "modern", sessions({ capabilities: { experimental: { padding: { padding } } } })],
    [
      "padded listens",
      "modern",
      (url) => async (at) => {
        const _meta = MODERN_META;
        const params = { notifications: { resourceSubscriptions: [`test://resource/${at}`] }, _meta };
        const body =
          JSON.stringify({ jsonrpc: "2.0", id: at, method: "subscriptions/listen", params }) +
          " ".repeat(512 * KIB);
        const listen = await modernClient(url).open("subscriptions/listen", {}, { body });
        return listen.status === 200 ? { result: listen } : listen.done;
      },
    ],
    [
      "padded parked calls",
      "legacy",
      (url) => () =>
        modernClient(url, {
          capabilities: ASKABLE,
          meta: { "io.modelcontextprotocol/clientInfo": info(_meta).clientInfo },
        }).callTool("ask", { key: "padded", questions: 1 }),
    ],
  ]) {
    test(`${what} toward a ${server} server are refused or let go of`, async (t) => {
      const bridge = await capped(t, { limits: { heldBytes: 16 * MIB } });
      const send = await prepare(`${bridge.url}/${server}`);
      for (let at = 0; at < 200; at++) {
        const { result, error } = await send(at);
        assert.ok(result ?? error, `The bridge died at number ${at}`);
        if (error) break;
      }
      reportOf(await clientOf(bridge, server, as("bystander")).callTool("write", { key: "beside" }));
    });
  }

  test("handshakes count under heldBytes until their sessions end", async (t) => {
    const bridge = await capped(t, { limits: { heldBytes: 400 * KIB, clientSessions: 100 } });
    const open = () =>
      legacySession("streamable", `${bridge.url}/modern`, {
        greeting: info({ description: "x".repeat(50 * KIB) }),
      });
    const sessions = [await open()];
    while (sessions.at(-1).greeting.result && sessions.length < 6) sessions.push(await open());
    overloaded(sessions.at(-1).greeting, "heldBytesPerCaller");
    await Promise.all(sessions.map((session) => session.close()));
    assert.ok((await open()).greeting.result);
  });
});

describe("the results of tasks, with a heap of 64 MB", { ...SLOW, concurrency: 3 }, () => {
  test("a collected task is kept until half of heldBytes is in use, and one that is not collected beyond", async (t) => {
    const bridge = await capped(t, {
      limits: { heldBytes: 8 * MIB, heldBytesPerCaller: 8 * MIB },
      mcpServers: { tasks: { ...legacy, taskAfterMs: 1 } },
    });
    const client = clientOf(bridge, "tasks", { capabilities: WITH_TASKS });
    const get = (taskId) => client.request("tasks/get", { taskId });
    async function finish(key, bytes) {
      const { taskId } = (await client.callTool("write", { key, bytes, held: true })).result;
      ledger.release(key);
      await ledger.saw("effect", key);
      // The server's reply to this is behind the task's result.
      await client.request("acme/unknown");
      return taskId;
    }
    const awaited = await finish("awaited", MIB);
    const collected = await finish("collected", MIB);
    assert.equal((await get(collected)).result.status, "completed");
    await finish("under-half", 2 * MIB - 64 * KIB);
    assert.equal((await get(collected)).result.status, "completed");
    await finish("over-half", 64 * KIB);
    refused(await get(collected), /has expired/);
    assert.equal((await get(awaited)).result.status, "completed");
  });
});

scenes("held bytes of pipelined requests", { limits: { heldBytes: HELD_BYTES } }, (scene) => {
  scene("are given back when their client leaves", async ({ url, client, server }) => {
    const socket = socketTo(url);
    socket.write(rawCall(url, "slow") + rawCall(url, "large"));
    const large = await server.next("large");
    large.say("x".repeat(HELD_BYTES));
    await eventually(async () => assert.equal((await client.callTool("where")).status, 503));
    await once(socket.destroy(), "close");
    await eventually(async () => assert.equal((await client.callTool("where")).status, 200));
  });
});

scenes("held bytes of task results", { limits: { heldBytes: HELD_BYTES } }, (scene) => {
  scene(
    "never lock out the request that collects them",
    { settings: { taskAfterMs: 1 } },
    async ({ client, server }) => {
      const { taskId } = (await client.callTool("large", {}, { capabilities: WITH_TASKS })).result;
      (await server.next("large")).say("x".repeat(HELD_BYTES));
      await eventually(async () => assert.equal((await client.callTool("where")).status, 503));
      assert.equal(
        (await client.request("tasks/get", { taskId }, { capabilities: WITH_TASKS })).result.status,
        "completed",
      );
      assert.equal((await client.callTool("where")).status, 200);
    },
  );
});
