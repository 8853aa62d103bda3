// Peers that stray from the protocol cost their own requests at most.

import assert from "node:assert/strict";
import { json } from "node:stream/consumers";
import { scenes, textOf } from "../../support/scenes.ts";
import { post, rawCall, socketTo } from "../../support/unread.ts";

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
});

scenes("a client that strays", {}, (scene) => {
  scene("by offering HTTP/2 is served on HTTP/1.1", async ({ url }) => {
    const socket = socketTo(url);
    socket.write(rawCall(url, "where", "connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\n"));
    assert.match(Buffer.concat(await socket.toArray()).toString(), /^HTTP\/1.1 200 .*legacy 0/s);
  });

  const offer = { connection: "Upgrade, HTTP2-Settings", upgrade: "h2c" };
  const large = "x".repeat(8_000_000);

  scene("by offering HTTP/2 with a large body in chunks gets its large result", async ({ url, server }) => {
    const { outgoing, body, response } = post(url, { text: large.slice(0, 1_000_000) }, offer);
    outgoing.write(body);
    outgoing.end();
    (await server.next("write")).say(large);
    assert.ok(textOf(await json(await response)) === large);
  });

  scene("by offering HTTP/2 cancels its call by leaving", async ({ url, server }) => {
    const { outgoing, body, response } = post(url, {}, offer);
    outgoing.end(body);
    await server.next("write");
    outgoing.destroy();
    await assert.rejects(response);
    await server.next("notifications/cancelled");
  });
});
