// What a start loads. Each file costs about half a millisecond.

import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { startBridge } from "../../support/bridge.ts";

const NOT_FOR_A_PLAIN_START = [
  "dist/adapters/merge/backend",
  "dist/adapters/reverse/",
  "dist/auth/inbound/jwt",
  "dist/auth/oauth/",
  "dist/cli/client/",
  "dist/cli/doctor/",
  "dist/cluster/redis/",
  "dist/cluster/relay/",
  "dist/downstream/http/ui",
  "dist/routing/login/login-stage",
  "dist/telemetry/activity/audit",
  "dist/transport/http-client/channel",
  "dist/transport/websocket/",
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
  const loaded = JSON.parse(readFileSync(join(folder, report), "utf8")).result.map(({ url }) => url);
  assert.ok(loaded.some((url) => url.endsWith("dist/routing/route.js")));
  assert.deepEqual(
    loaded.filter((url) => NOT_FOR_A_PLAIN_START.some((part) => url.includes(part))),
    [],
  );
});
