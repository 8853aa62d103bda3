// Finding out which era a server speaks, and finding out again when that has changed.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { Received, Session } from "../../servers/puppet/puppet.ts";
import { modernClient } from "../../support/modern-client.ts";
import { CALLERS, type Scene, scenes, textOf } from "../../support/scenes.ts";
import { initialize, openSession } from "../../support/session-client.ts";

const onProbe = (react: (probe: Received) => unknown) => ({ on: { "server/discover": react } });
const fromTheFuture = ({ fail }: Received) => fail(-32022, "No", { supported: ["2099-01-01"] });
const where = async ({ client }: Scene) => textOf(await client.callTool("where"));

/** Its first process reads nothing until the bridge has lost patience with the probe. */
const started = ({ number, socket }: Session) =>
  number === 0 &&
  new Promise<void>((resolve) =>
    socket.on("data", (chunk: Buffer) => chunk.includes('"initialize"') && resolve()),
  );

async function crash({ server, bridge, name }: Scene) {
  await server.live[0].crash();
  await bridge.waitForLog(({ server, exitCode }) => server === name && exitCode === 3);
}

scenes("the era probe", {}, (scene) => {
  for (const code of [-32600, -32601, -32602, -32000]) {
    scene(
      `takes ${code} for legacy, and keeps the process`,
      onProbe(({ fail }) => fail(code, "No")),
      async (it) => {
        assert.equal(await where(it), "legacy 0");
      },
    );
  }

  scene(
    "takes an empty result for legacy",
    onProbe(({ reply }) => reply({})),
    async (it) => {
      assert.equal(await where(it), "legacy 0");
    },
  );

  scene(
    "takes silence for nothing, and the answer to initialize for legacy",
    onProbe(() => {}),
    async (it) => {
      assert.equal(await where(it), "legacy 0");
      assert.equal(it.server.seen("initialize").length, 1);
    },
  );

  scene(
    "serves a legacy client of a silent server with its own initialize params",
    onProbe(() => {}),
    async ({ url, server }) => {
      const old = await openSession(url, { revision: "2025-03-26" });
      assert.equal(old.hello.protocolVersion, "2025-03-26");
      assert.equal(textOf(await old.callTool("where")), "legacy 0");
      assert.equal(server.live[0].greeting.clientInfo.name, "old-client");
    },
  );

  scene(
    "replaces a server that exits on it, and does not probe again",
    onProbe(({ session }) => session.crash()),
    async (it) => {
      assert.equal(await where(it), "legacy 1");
      assert.equal(it.server.seen("server/discover").length, 1);
    },
  );

  scene("is not sent for a legacy client", async ({ url, server }) => {
    assert.equal(textOf(await (await openSession(url)).callTool("where")), "legacy 0");
    assert.deepEqual(server.seen("server/discover"), []);
  });

  for (const [over, how, breakDown] of [
    ["stdio", "exits", ({ session }) => session.crash()],
    ["stdio", "gives an internal error", ({ fail }) => fail(-32603, "Oops")],
    ["http", "hangs up", ({ cut }) => cut()],
    ["http", "gives an internal error", ({ fail }) => fail(-32603, "Oops")],
    ["http", "gives status 500", ({ refuse }) => refuse(500)],
  ] as const) {
    const legacyWhere = async ({ url }: Scene) => textOf(await (await openSession(url)).callTool("where"));

    for (const [ping, onPing] of Object.entries({
      "does the same at": breakDown,
      "does not know": ({ fail }) => fail(-32601, "No"),
    })) {
      scene(
        `finds a modern server on ${over} that ${how} at initialize, and ${ping} ping`,
        { era: "modern", over, on: { initialize: breakDown, ping: onPing } },
        async (it) => assert.match(await legacyWhere(it), /^modern/),
      );
    }

    scene(
      `is no way out for a legacy client, while a server of both eras on ${over} ${how} at initialize`,
      { era: "both", over, on: { initialize: breakDown, ping: ({ reply }) => reply({}) } },
      async (it) => {
        assert.ok((await initialize(it.url)).error);
        it.server.script.on = {};
        assert.match(await legacyWhere(it), /^legacy/);
      },
    );
  }

  scene(
    "is no way out for a legacy client, while a gateway cannot reach the legacy one of two servers",
    {
      era: "both",
      over: "http",
      on: { initialize: ({ refuse }) => refuse(502), ping: ({ refuse }) => refuse(502) },
    },
    async ({ url }) => assert.match((await initialize(url)).error.message, /502/),
  );

  scene(
    "is no way out for a legacy client whose initialize met an outage that has passed",
    { era: "both" },
    async ({ url, server }) => {
      server.script.on = {
        initialize: (m) => (m.session.number === 0 ? m.session.crash() : server.routine(m)),
      };
      await initialize(url);
      assert.match(textOf(await (await openSession(url)).callTool("where")), /^legacy/);
    },
  );

  scene("is not repeated because one client's initialize was bad", async (it) => {
    it.server.script.on = {
      initialize: (m) => (m.params.capabilities.bad ? m.fail(-32602, "Bad params") : it.server.routine(m)),
    };
    assert.equal(await where(it), "legacy 0");
    assert.equal((await initialize(it.url, { capabilities: { bad: {} } })).error.message, "Bad params");
    assert.equal(await where(it), "legacy 0");
    assert.equal(it.server.seen("server/discover").length, 1);
  });

  scene("starts no second copy of a slow legacy server", { started }, async (it) => {
    assert.deepEqual(await Promise.all([where(it), where(it)]), ["legacy 0", "legacy 0"]);
    assert.equal(it.server.started.entries.length, 1);
  });

  scene(
    "opens a session on a slow legacy server that refuses `_meta` in initialize",
    { started },
    async (it) => {
      it.server.script.on = {
        initialize: (m) => (m.params._meta ? m.fail(-32602, "Unknown member") : it.server.routine(m)),
      };
      assert.equal(await where(it), "legacy 0");
    },
  );

  for (const era of ["modern", "both"] as const) {
    scene(
      `finds a slow server of era "${era}" modern, with one process at a time`,
      { era, started },
      async (it) => {
        assert.match(await where(it), /^modern/);
        assert.deepEqual(
          it.server.started.entries.flatMap(({ beside }) => beside),
          [],
        );
      },
    );
  }

  for (const over of ["stdio", "http"] as const) {
    const legacyWhere = async ({ url }: Scene) => textOf(await (await openSession(url)).callTool("where"));

    scene(
      `gives each client of a server of both eras on ${over} its own era`,
      { era: "both", over },
      async (it) => {
        assert.equal(await legacyWhere(it), "legacy 0");
        assert.match(await where(it), /^modern/);
        assert.match(await legacyWhere(it), /^legacy/);
      },
    );

    scene(
      `gives a legacy client the modern era on ${over} if there is no other`,
      { era: "modern", over },
      async (it) => {
        assert.match(await legacyWhere(it), /^modern (0|http)/);
        assert.match(await legacyWhere(it), /^modern (0|http)/);
        assert.equal(it.server.seen("initialize").length, 1);
      },
    );

    scene(
      `lets no client's bad initialize on ${over} cost the others the legacy era`,
      { era: "both", over },
      async (it) => {
        it.server.script.on = {
          initialize: (m) =>
            m.params.capabilities.bad ? m.fail(-32602, "Bad params") : it.server.routine(m),
        };
        assert.match((await initialize(it.url, { capabilities: { bad: {} } })).error.message, /Bad params/);
        assert.match(await legacyWhere(it), /^legacy/);
      },
    );

    scene(
      `is skipped on ${over} if the era is set`,
      { era: "both", over, settings: { era: "legacy" } },
      async (it) => {
        assert.equal(await where(it), "legacy 0");
        assert.deepEqual(it.server.seen("server/discover"), []);
      },
    );

    for (const [before, after] of [
      ["legacy", "modern"],
      ["modern", "legacy"],
    ] as const) {
      const swap = async (it: Scene) => {
        it.server.script.era = after;
        if (over === "stdio") await crash(it);
        else it.remote.forget();
      };

      scene(
        `follows a server on ${over} that is swapped from ${before} to ${after}`,
        { era: before, over },
        async (it) => {
          assert.match(await where(it), new RegExp(before));
          await swap(it);
          assert.match(await where(it), new RegExp(after));
          assert.equal(it.server.seen("where").length, 2);
        },
      );

      scene(
        `lets a legacy client follow a swap on ${over} from ${before} to ${after}`,
        { era: before, over },
        async (it) => {
          const old = await openSession(it.url);
          assert.match(textOf(await old.callTool("where")), new RegExp(before));
          await swap(it);
          // Its own session may end, which a 404 tells it.
          let served = await old.callTool("where");
          while (served.error && served.status !== 404)
            served = await sleep(25).then(() => old.callTool("where"));
          if (served.status === 404) served = await (await openSession(it.url)).callTool("where");
          assert.match(textOf(served), new RegExp(after));
        },
      );
    }
  }

  scene(
    "names the revisions of a server that has none in common",
    { on: { "server/discover": fromTheFuture, initialize: fromTheFuture } },
    async ({ client }) => {
      assert.match((await client.callTool("where")).error.message, /2099-01-01/);
    },
  );

  for (const era of ["legacy", "modern"] as const) {
    scene(
      `takes a refused connection, a 401 or a 5xx from a ${era} server for no answer`,
      { era, over: "down" },
      async (it) => {
        assert.equal((await it.client.callTool("where")).error.data.retryable, true);
        it.remote.outage = 502;
        await it.remote.start();
        assert.match((await it.client.callTool("where")).error.message, /502/);
        it.remote.outage = 401;
        assert.ok((await it.client.callTool("where")).error);
        assert.ok(!it.bridge.logs.some(({ server, era }) => server === it.name && era));
        it.remote.outage = undefined;
        assert.match(await where(it), new RegExp(era));
      },
    );
  }
});

scenes("with room for one process", { limits: { sessions: 1 }, timeouts: { queueMs: 60_000 } }, (scene) => {
  scene("the search for a second era starts none beside it", { era: "both" }, async (it) => {
    await openSession(it.url);
    assert.match(await where(it), /^modern/);
    assert.deepEqual(
      it.server.started.entries.flatMap(({ beside }) => beside),
      [],
    );
  });

  scene("first clients that will share it do not wait for room", { era: "modern" }, async (it) => {
    const other = modernClient(it.url, { capabilities: {} });
    assert.deepEqual(await Promise.all([where(it), where({ ...it, client: other })]), [
      "modern 0",
      "modern 0",
    ]);
  });
});

scenes("a server that never answers", { ...CALLERS, timeouts: { startMs: 3000 } }, (scene) => {
  const mute = { over: "http", on: { initialize: () => {} } } as const;
  scene("is waited for once by callers who come together", mute, async ({ url, server }) => {
    const greet = (caller) => initialize(url, { headers: { "x-user": caller } });
    for (const { error } of await Promise.all(["ann", "bob", "cy"].map(greet)))
      assert.match(error.message, /startMs/);
    assert.equal(server.seen("initialize").length, 1);
  });
});
