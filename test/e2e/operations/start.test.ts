// What a start loads. Each file costs about half a millisecond.

import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { startBridge } from "../../support/bridge.ts";

const NOT_FOR_A_PLAIN_START = [
  "src/adapters/merge/backend",
  "src/adapters/reverse/",
  "src/auth/inbound/jwt",
  "src/auth/oauth/",
  "src/cli/client/",
  "src/cli/doctor/",
  "src/cluster/redis/",
  "src/cluster/relay/",
  "src/downstream/http/ui",
  "src/routing/login/login-stage",
  "src/telemetry/activity/audit",
  "src/transport/http-client/channel",
  "src/transport/websocket/",
  ...[
    "@inquirer",
    "@keyv/redis",
    "@modelcontextprotocol",
    "@opentelemetry",
    "cross-spawn",
    "dotenv",
    "jose",
    "minisearch",
    "open",
    "openid-client",
    "prom-client",
    "tough-cookie",
    "undici",
    "ws",
  ].map((name) => `node_modules/${name}/`),
];

test("a bridge with one stdio server loads no code for features that it does not use", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "mcp-bridge-coverage-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const bridge = await startBridge({
    args: ["--", process.execPath, "-e", "process.stdin.resume()"],
    env: { NODE_V8_COVERAGE: folder },
  });
  await bridge.stop();

  const report = readdirSync(folder).find((name) => name.startsWith(`coverage-${bridge.pid}-`));
  const loaded = JSON.parse(readFileSync(join(folder, report), "utf8")).result.flatMap(({ url }) =>
    // The bundler names each source in a comment.
    url.includes("/dist/cli/")
      ? (readFileSync(new URL(url), "utf8").match(/(?<=^\/\/ )src\/.+/gm) ?? [])
      : url,
  );
  assert.ok(loaded.some((url) => url.endsWith("src/routing/route.ts")));
  assert.deepEqual(
    loaded.filter((url) => NOT_FOR_A_PLAIN_START.some((part) => url.includes(part))),
    [],
  );
});
