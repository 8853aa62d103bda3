// Peers that stray from the protocol cost their own requests at most.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import { MODERN, MODERN_META } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { CALLERS, scenes, textOf } from "../../support/scenes.ts";

const HELD_BYTES = 8 * 1024 * 1024;
const DEBUG = { meta: { "io.modelcontextprotocol/logLevel": "debug" } };
const TASKS = { capabilities: { extensions: { "io.modelcontextprotocol/tasks": {} } } };

function rawCall(url: string, name: string, headers = "") {
  const _meta = MODERN_META;
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, _meta } });
  const { pathname, host } = new URL(url);
  const mirrored = `mcp-protocol-version: ${MODERN}\r\nmcp-method: tools/call\r\nmcp-name: ${name}\r\n`;
  const framing = `host: ${host}\r\ncontent-type: application/json\r\ncontent-length: ${body.length}\r\n`;
  return `POST ${pathname} HTTP/1.1\r\n${framing}${mirrored}${headers}\r\n${body}`;
}

const socketTo = (url: string) => connect(Number(new URL(url).port), "127.0.0.1");

scenes("a server that strays", {}, (scene) => {
  scene("with a bad escape in a notification or a question disturbs no call", async ({ client, server }) => {
    const reply = client.callTool("job");
    const job = await server.next("job");
    job.write(
      String.raw`{"jsonrpc":"2.0","method":"notifications/resources/updated","params":{"uri":"C:\Users"}}`,
    );
    job.write(
      String.raw`{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"\q","_meta":{"a":{"\q":1}}}}`,
    );
    job.say("done");
    assert.equal(textOf(await reply), "done");
  });

  const badList = (list) =>
    list.replyRaw(String.raw`{"tools":[{"name":"x","annotations":{"title":"it\'s"}}]}`);
  scene(
    "with a bad escape in its tool list still runs its tools",
    { on: { "tools/list": badList } },
    async ({ client }) => {
      assert.equal(textOf(await client.callTool("where")), "legacy 0");
    },
  );

  scene("with null for the members that a response lacks is understood", async ({ client, server }) => {
    const reply = client.callTool("job");
    const job = await server.next("job");
    job.write(
      JSON.stringify({ id: job.id, method: null, error: null, result: { content: [{ text: "done" }] } }),
    );
    assert.equal(textOf(await reply), "done");
  });

  const region = { type: "object", properties: { region: { type: "string", "x-mcp-header": "Region" } } };
  const pages = (list) =>
    list.reply(
      list.params?.cursor === ""
        ? { tools: [{ name: "where", inputSchema: region }] }
        : { tools: [], nextCursor: "" },
    );
  scene(
    "with an empty cursor has its later tools known too",
    { on: { "tools/list": pages } },
    async ({ client }) => {
      assert.equal((await client.callTool("where", { region: "eu" })).error.code, -32020);
    },
  );
});

scenes("a client that strays", {}, (scene) => {
  scene("by offering HTTP/2 is served on HTTP/1.1", async ({ url }) => {
    const socket = socketTo(url);
    socket.write(rawCall(url, "where", "connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\n"));
    assert.match(Buffer.concat(await socket.toArray()).toString(), /^HTTP\/1.1 200 .*legacy 0/s);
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
      const { taskId } = (await client.callTool("large", {}, TASKS)).result;
      (await server.next("large")).say("x".repeat(HELD_BYTES));
      await eventually(async () => assert.equal((await client.callTool("where")).status, 503));
      assert.equal((await client.request("tasks/get", { taskId }, TASKS)).result.status, "completed");
      assert.equal((await client.callTool("where")).status, 200);
    },
  );
});

scenes("a shared server that strays", CALLERS, (scene) => {
  const shared = { settings: { sessions: "shared", poolSize: 1 } };

  scene("by asking during one caller's completion does not ask another", shared, async ({ as, server }) => {
    const anns = as("ann").callTool("job");
    const job = await server.next("job");
    const bobs = as("bob").request("completion/complete", {});
    const completion = await server.next("completion/complete");
    assert.equal((await completion.elicit("Bob's secret?").answer).error.data.reason, "question_refused");
    completion.reply({ completion: { values: [] } });
    job.say("done");
    assert.equal(textOf(await anns), "done");
    assert.deepEqual((await bobs).result.completion, { values: [] });
  });

  scene("by logging one caller's subscription does not tell another", shared, async ({ as, server }) => {
    const anns = as("ann").callTool("job", {}, DEBUG);
    const job = await server.next("job");
    const listen = await as("bob").listen({ resourceSubscriptions: ["file:///bobs-secret"] });
    job.notify("message", { level: "info", data: "subscribed to file:///bobs-secret" });
    job.say("done");
    assert.deepEqual((await anns).notifications, []);
    listen.close();
  });
});
