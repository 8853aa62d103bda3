// How much a remote server can make the bridge keep or undo.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { say } from "../../servers/conformance/fixture.ts";
import { clientOf } from "../../support/fleet.ts";
import { textOf } from "../../support/scenes.ts";
import { sendJson, serveHttp, serveSession } from "../../transport/rig.ts";
import { as, capped, refused, SLOW } from "./rig.ts";

test(
  "with a heap of 64 MB, a server may set 50 cookies of 4 KiB and stack five encodings",
  SLOW,
  async (t) => {
    const { url } = await serveSession(t, ({ message, headers }, response) => {
      const { cookies = [], layers = 0 } = message.params?.arguments ?? {};
      const names = headers.cookie?.match(/\w+(?==)/g) ?? [];
      let body = JSON.stringify({
        jsonrpc: "2.0",
        id: message.id,
        result: { tools: [], ...say(names.join()) },
      });
      for (let layer = 0; layer < layers; layer++) body = gzipSync(body);
      const encodings = Array(layers).fill("gzip");
      response.writeHead(200, {
        "content-type": "application/json",
        "set-cookie": cookies,
        "content-encoding": encodings,
      });
      response.end(body);
    });
    const client = clientOf(await capped(t, { mcpServers: { remote: { url, era: "legacy" } } }), "remote");
    const call = (args) => client.callTool("any", args);

    await call({ cookies: ["under=".padEnd(4096, "x"), "over=".padEnd(4097, "x")] });
    assert.equal(textOf(await call({ cookies: Array.from({ length: 50 }, (_, at) => `c${at}=1`) })), "under");
    assert.deepEqual(
      textOf(await call({ layers: 5 }))
        .split(",")
        .slice(48),
      ["c47", "c48"],
    );
    refused(await call({ layers: 6 }), /more than 5 encodings/);
  },
);

test(
  "with a heap of 64 MB, many callers' large cookies push out only those of quiet callers",
  SLOW,
  async (t) => {
    const cookies = ["a", "b", "c"].map((name) => `${name}=`.padEnd(4000, "x"));
    const { url } = await serveHttp(t, ({ message, headers }, response) => {
      const known = headers.cookie !== undefined;
      if (!known && message.method === "tools/call") response.setHeader("set-cookie", cookies);
      const result = {
        resultType: "complete",
        supportedVersions: ["2026-07-28"],
        capabilities: {},
        tools: [],
      };
      sendJson(response, { id: message.id, result: { ...result, ...say(known ? "known" : "new") } });
    });
    const client = clientOf(await capped(t, { mcpServers: { remote: { url, era: "modern" } } }), "remote");
    const visit = async (person) => textOf(await client.callTool("any", {}, as(person)));
    await Promise.all(["quiet", "busy"].map(visit));
    for (let round = 0; round < 20; round++) {
      await Promise.all(Array.from({ length: 50 }, (_, at) => visit(`person-${round}-${at}`)));
      assert.equal(await visit("busy"), "known");
    }
    assert.equal(await visit("quiet"), "new");
  },
);
