// The specification's rules for a legacy session that the conformance suite does not test.

import assert from "node:assert/strict";
import { legacySession } from "../../support/legacy-session.ts";
import { MODERN_META } from "../../support/modern-client.ts";
import { CALLERS, scenes } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";

const ANN = { headers: { "x-user": "ann" } };

scenes("a legacy client's session", CALLERS, (scene) => {
  scene("the revision that a session agrees on is one that its requests may name", async ({ url }) => {
    // The official SDK's servers accept this revision.
    const session = await openSession(url, { ...ANN, revision: "2024-10-07" });
    const ping = await session.request("ping");
    assert.equal(ping.status, 200, `${session.hello.protocolVersion}: ${ping.text}`);
  });

  scene("a POST whose request is cancelled at once still gets JSON or a stream", async ({ url }) => {
    const session = await openSession(url, { ...ANN, revision: "2025-03-26" });
    const { status, headers } = await session.post([
      { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "job" } },
      { jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: 1 } },
    ]);
    assert.deepEqual([status, headers["content-type"]], [200, "text/event-stream"]);
  });

  scene("a notification with bad params gets no response", async ({ url }) => {
    const session = await legacySession("websocket", url, ANN);
    await session.send({ method: "notifications/cancelled", params: { requestId: 9, _meta: 1 } });
    await session.request("ping");
    await session.close();
    assert.deepEqual(session.strays, []);
  });

  scene("a modern request in a legacy session's batch is not run without its headers", async (it) => {
    const session = await openSession(it.url, { ...ANN, revision: "2025-03-26" });
    const _meta = MODERN_META;
    const request = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "where", _meta } };
    const { status, text } = await (await session.post([request])).done;
    assert.deepEqual([status, it.server.seen("where").length], [400, 0], text);
  });
});
