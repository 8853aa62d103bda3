// MCP Apps between the eras. The server lists its app only for a client that declares the extension.

import assert from "node:assert/strict";
import { CAPABILITIES, type Received } from "../../servers/puppet/puppet.ts";
import { scenes } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";

const UI = "io.modelcontextprotocol/ui";
const MIME_TYPE = "text/html;profile=mcp-app";
const extensions = { [UI]: { mimeTypes: [MIME_TYPE] } };
const URI = "ui://chart/view.html";
const TOOL = {
  name: "chart",
  inputSchema: { type: "object" },
  _meta: { ui: { resourceUri: URI, visibility: ["app"] } },
};
const PAGE = { uri: URI, mimeType: MIME_TYPE, text: "<p>", _meta: { ui: { csp: { connectDomains: [] } } } };
const RESULT = { content: [], structuredContent: { points: [1, 2] }, _meta: { viewId: "v1" } };

const declaredIn = ({ session, params }: Received) =>
  (session.greeting?.capabilities ?? params._meta["io.modelcontextprotocol/clientCapabilities"]).extensions;

function appServer(era: "legacy" | "modern", sessions: string) {
  const complete = era === "modern" ? { resultType: "complete" } : {};
  const hints = era === "modern" ? { ...complete, ttlMs: 0, cacheScope: "private" } : {};
  const showsApps = (message: Received) => declaredIn(message)?.[UI]?.mimeTypes.includes(MIME_TYPE);
  return {
    era,
    settings: { sessions },
    capabilities: { ...CAPABILITIES, extensions: { [UI]: {} } },
    on: {
      "tools/list": (message) => message.reply({ ...hints, tools: showsApps(message) ? [TOOL] : [] }),
      "resources/read": ({ reply }) => reply({ ...hints, contents: [PAGE] }),
      "tools/call": ({ reply }) => reply({ ...complete, ...RESULT }),
    },
  };
}

async function assertAppWorks({ request }, offered) {
  assert.deepEqual(offered.capabilities.extensions[UI], {});
  assert.deepEqual((await request("tools/list")).result.tools, [TOOL]);
  assert.deepEqual((await request("resources/read", { uri: URI })).result.contents, [PAGE]);
  const { result } = await request("tools/call", { name: "chart" });
  assert.deepEqual([result.structuredContent, result._meta.viewId], [RESULT.structuredContent, "v1"]);
}

scenes("an app", {}, (scene) => {
  for (const sessions of ["per-caller", "shared", "single"]) {
    for (const era of ["legacy", "modern"] as const) {
      scene(
        `of a ${era} server in mode ${sessions} works for clients of both eras`,
        appServer(era, sessions),
        async (it) => {
          // A client without apps comes first, and must not spoil them for the others.
          await it.client.request("tools/list");
          const modern = it.as("ann", { capabilities: { extensions } });
          await assertAppWorks(modern, (await modern.request("server/discover")).result);
          const legacy = await openSession(it.url, { capabilities: { extensions } });
          await assertAppWorks(legacy, legacy.hello);
        },
      );
    }
  }

  scene(
    "is declared in mode single beside the first client's extensions",
    appServer("legacy", "single"),
    async (it) => {
      for (const name of ["example.test/first", "example.test/second"])
        await it.as("ann", { capabilities: { extensions: { [name]: {} } } }).request("tools/list");
      assert.equal(it.server.started.entries.length, 1);
      assert.deepEqual(declaredIn(await it.server.next("tools/list")), {
        ...extensions,
        "example.test/first": {},
      });
    },
  );
});
