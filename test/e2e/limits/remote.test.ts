// How much a remote server can make the bridge keep or undo.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { say } from "../../servers/conformance/fixture.ts";
import { clientOf } from "../../support/fleet.ts";
import { textOf } from "../../support/scenes.ts";
import { serveSession } from "../../transport/rig.ts";
import { capped, refused, SLOW } from "./rig.ts";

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
