// A modern revision is added in protocol/ alone. Here a made-up one is added to a copy of the sources.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { launch, scratch } from "../../cli/rig.ts";
import { serveOnHttp } from "../../servers/puppet/http.ts";
import { CAPABILITIES, Puppet } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { MODERN, modernClient } from "../../support/modern-client.ts";
import { textOf } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";

const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
const NEXT = "2099-01-01";
const VERSION_KEY = "io.modelcontextprotocol/protocolVersion";

function buildWithNextRevision(folder: string): string {
  for (const entry of ["src", "scripts/build.ts", "package.json", "tsconfig.json"]) {
    cpSync(join(ROOT, entry), join(folder, entry), { recursive: true });
  }
  symlinkSync(join(ROOT, "node_modules"), join(folder, "node_modules"));
  const revisions = join(folder, "src/protocol/revisions.ts");
  writeFileSync(revisions, readFileSync(revisions, "utf8").replace("MODERN: Revisions = [", `$&"${NEXT}", `));
  execSync("npm run build", { cwd: folder });
  return join(folder, "dist/cli/main.js");
}

/** A modern server that refuses every other revision, and whose tools say at which one they were called. */
function serverOf(supported: string[]) {
  const answer =
    (result) =>
    ({ params, headers, reply, fail }) => {
      const requested = params._meta?.[VERSION_KEY];
      if (!supported.includes(requested))
        return fail(-32022, "Unsupported version", { supported, requested });
      if (headers && headers["mcp-protocol-version"] !== requested) return fail(-32020, "Header mismatch");
      reply({ resultType: "complete", ttlMs: 0, cacheScope: "private", ...result(requested) });
    };
  const on = {
    initialize: answer(() => ({})),
    "server/discover": answer(() => ({ supportedVersions: supported, capabilities: CAPABILITIES })),
    "tools/list": answer(() => ({ tools: [] })),
    "tools/call": answer((text) => ({ content: [{ type: "text", text }] })),
  };
  return new Puppet({ era: "modern", on });
}

test("with a second modern revision, clients and servers of both and of the legacy era reach each other", async (t) => {
  /** Each server, and the revision that it sees from a client of 2026-07-28, of the next one, and of the legacy era. */
  const servers = {
    current: [serveOnStdio(serverOf([MODERN])), [MODERN, MODERN, MODERN]],
    next: [serveOnStdio(serverOf([NEXT])), [NEXT, NEXT, NEXT]],
    both: [serveOnStdio(serverOf([NEXT, MODERN])), [MODERN, NEXT, NEXT]],
    "current-http": [serveOnHttp(serverOf([MODERN])), [MODERN, MODERN, MODERN]],
    "next-http": [serveOnHttp(serverOf([NEXT])), [NEXT, NEXT, NEXT]],
    unprobed: [serveOnHttp(serverOf([MODERN])), [MODERN, MODERN, MODERN], { era: "modern" }],
    legacy: [serveOnStdio(new Puppet({})), ["legacy 0", "legacy 0", "legacy 1"]],
  };
  const mcpServers = {};
  for (const [name, [serving, , own]] of Object.entries(servers)) {
    const { settings, stop } = await serving;
    t.after(stop);
    mcpServers[name] = { ...settings, ...own };
  }
  const folder = scratch(t);
  const config = join(folder, "config.json");
  writeFileSync(config, JSON.stringify({ listen: "http://127.0.0.1:0/mcp", mcpServers }));
  const bridge = await launch(t, process.execPath, [
    buildWithNextRevision(folder),
    "--config",
    config,
  ]).listening();

  for (const [name, [, expected]] of Object.entries(servers)) {
    const url = `${bridge.url}/${name}`;
    const seen = [];
    for (const revision of [MODERN, NEXT]) {
      const client = modernClient(url, {
        meta: { [VERSION_KEY]: revision },
        headers: { "mcp-protocol-version": revision },
      });
      assert.deepEqual(
        (await client.request("server/discover")).result.supportedVersions,
        [NEXT, MODERN],
        name,
      );
      seen.push(textOf(await client.callTool("where")));
    }
    seen.push(textOf(await (await openSession(url)).callTool("where")));
    assert.deepEqual(seen, expected, name);
  }
});
