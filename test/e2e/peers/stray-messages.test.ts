// Peers that stray from the protocol cost their own requests at most.

import assert from "node:assert/strict";
import { scenes, textOf } from "../../support/scenes.ts";
import { rawCall, socketTo } from "../../support/unread.ts";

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
});
