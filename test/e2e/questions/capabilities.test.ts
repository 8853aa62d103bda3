// A question goes only to a client that can answer it, and its answer only in a form that the server knows.

import assert from "node:assert/strict";
import { CAPABILITIES, INFO } from "../../servers/puppet/puppet.ts";
import { retryOf } from "../../support/questions.ts";
import { CALLERS, scenes } from "../../support/scenes.ts";

const ASK = { name: "ask" };

scenes("questions across capabilities and revisions", CALLERS, (scene) => {
  scene("a question is not repeated to a retry that lacks its capability", async ({ client }) => {
    const parked = await client.request("tools/call", ASK);
    const retry = await client.request("tools/call", retryOf(ASK, parked, {}), { capabilities: {} });
    assert.deepEqual([retry.status, retry.error?.code], [400, -32021], retry.text);
  });

  scene("an elicitation in a mode that was not declared is -32602", async ({ client, server }) => {
    const calling = client.callTool("job", {}, { capabilities: { elicitation: {} } });
    const visit = { mode: "url", elicitationId: "e", url: "https://example.test/", message: "Sign in" };
    const { error, line } = await (await server.next("job")).request("elicitation/create", visit).answer;
    await calling;
    assert.equal(error?.code, -32602, line);
  });

  scene(
    "a sampled message has one block for a server whose revision has no more",
    {
      on: {
        initialize: (hello) =>
          hello.reply({ protocolVersion: "2025-06-18", capabilities: CAPABILITIES, serverInfo: INFO }),
      },
    },
    async ({ client, server }) => {
      const block = { type: "text", text: "Roses" };
      const sampled = { role: "assistant", model: "m", content: [block] };
      const calling = client.converse("tools/call", { name: "job" }, () => sampled);
      const call = await server.next("job");
      const { result } = await call.request("sampling/createMessage", { messages: [], maxTokens: 9 }).answer;
      call.say("done");
      await calling;
      assert.deepEqual(result.content, block);
    },
  );
});
