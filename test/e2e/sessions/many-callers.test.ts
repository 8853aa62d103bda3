// Two hundred callers with default settings.

import assert from "node:assert/strict";
import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";
import { until } from "../../support/polling.ts";
import { CALLERS, scenes, textOf } from "../../support/scenes.ts";
import { initialize } from "../../support/session-client.ts";

const crowd = (as, count = 200) =>
  Promise.all(Array.from({ length: count }, (_, at) => as(`user${at}`).callTool("where")));

const SCRIPT = fileURLToPath(new URL("../../servers/tiny.sh", import.meta.url));

scenes("many callers", CALLERS, (scene) => {
  for (const [kind, setup] of Object.entries({
    "a legacy stdio server": { settings: { command: "sh", args: [SCRIPT, "legacy"] } },
    "a modern stdio server": { settings: { command: "sh", args: [SCRIPT, "modern"] } },
    "a remote server": { over: "http" },
  })) {
    scene(`each get a session of their own on ${kind}`, setup, async ({ as }) => {
      assert.equal(new Set((await crowd(as)).map(textOf)).size, 200);
    });
  }

  for (const era of ["legacy", "auto"]) {
    scene(
      `share one backoff from a server that crashes at start, until it recovers (era ${era})`,
      { settings: { era }, started: ({ crash }) => crash() },
      async ({ as, server }) => {
        for (const { error } of await crowd(as)) assert.match(error.message, /exited with code 3/);
        assert.ok(
          server.started.entries.length < 20 + 5 * availableParallelism(),
          `${server.started.entries.length} starts`,
        );
        server.script.started = undefined;
        await until(async () => (await as("late").callTool("where")).result);
      },
    );

    scene(
      `are not held back by one whose initialize crashes the server (era ${era})`,
      { settings: { era } },
      async ({ as, url, server }) => {
        server.script.on = {
          initialize: (message) =>
            message.params.capabilities.poison ? message.session.crash() : server.routine(message),
        };
        const poisoned = { headers: { "x-user": "eve" }, capabilities: { poison: {} } };
        for (let tries = 0; tries < 8; tries++) assert.ok((await initialize(url, poisoned)).error);
        textOf(await as("ann").callTool("where"));
      },
    );
  }

  scene(
    "are not held back by those for whom their own settings fail",
    {
      args: [`\${caller}`],
      settings: { era: "legacy" },
      started: ({ args, crash }) => args.at(-1) !== "ann" && crash(),
    },
    async ({ as }) => {
      for (const { error } of await crowd(as, 24)) assert.ok(error);
      textOf(await as("ann").callTool("where"));
    },
  );
});
