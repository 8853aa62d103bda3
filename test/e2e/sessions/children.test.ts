// The life and death of stdio servers, as clients and operators see them.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { startBridge } from "../../support/bridge.ts";
import { modernClient } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";
import { isRunning } from "../../support/processes.ts";
import { ASKABLE } from "../../support/questions.ts";
import { scenes, textOf } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";

const STUBBORN = ["stubborn", "parent"];
const grandchild = (server: Puppet) => server.started.next(({ args }) => args.includes("grandchild"));

describe("child processes", { concurrency: true }, () => {
  scenes("of a running bridge", {}, (scene) => {
    for (const era of ["legacy", "modern"] as const) {
      scene(
        `a ${era} server's death fails its calls with the exit code, and the next call starts another`,
        { era },
        async ({ client, server, name }) => {
          const replies = [1, 2].map(() => client.callTool("job"));
          await server.next("job");
          await (await server.next("job")).session.crash();
          for (const { error } of await Promise.all(replies)) {
            assert.deepEqual(
              [error.code, error.data],
              [-32603, { reason: "upstream_closed", retryable: false, exitCode: 3 }],
            );
            assert.match(error.message, new RegExp(`"${name}" exited with code 3`));
          }
          assert.match(textOf(await client.callTool("where")), new RegExp(era));
          assert.equal(server.seen("job").length, 2);
        },
      );
    }

    scene(
      "a call that was still waiting for its turn runs on the next process",
      { settings: { asks: ["job"] } },
      async ({ client, server }) => {
        const running = client.callTool("job", { n: 1 });
        const { session } = await server.next("job");
        const waiting = client.callTool("job", { n: 2 });
        await client.callTool("where");
        server.script.on = { "tools/call": ({ say, session }) => say(`on ${session.number}`) };
        await session.crash();
        assert.equal((await running).error.data.retryable, false);
        assert.equal(textOf(await waiting), "on 1");
      },
    );

    scene(
      "one that dies at every start causes no storm, has its last words logged, and may recover",
      { started: ({ crash }) => crash() },
      async ({ client, server, bridge, name }) => {
        for (let calls = 0; calls < 100; calls++) {
          const { error } = await client.callTool("where");
          assert.equal(error.data.retryable, true);
          assert.match(error.message, /exited with code 3/);
        }
        assert.ok(server.started.entries.length < 25, `${server.started.entries.length} starts`);
        await bridge.waitForLog(
          (line) => line.server === name && line.exitCode === 3 && String(line.stderr).includes("last words"),
        );
        server.script.started = undefined;
        await until(async () => (await client.callTool("where")).result);
      },
    );

    scene(
      "a command that does not exist is named in the error",
      { settings: { command: "no-such-mcp-server" } },
      async ({ client }) => {
        assert.match((await client.callTool("where")).error.message, /"no-such-mcp-server" was not found/);
      },
    );

    const noise = '\ufeffStarting up...\r\n\r\n42\n{"jsonrpc":"2.0","id":1,"res\n[]\nnull\n';
    scene(
      "noise on stdout misleads neither the probe nor a call",
      { started: ({ socket }) => socket.write(noise) },
      async ({ client, server }) => {
        const calling = client.callTool("job");
        const call = await server.next("job");
        call.write('a log line\n{"level":"info"}\n{"jsonrpc":"2.0","id":99999,"result":{}}');
        call.say("clean");
        assert.equal(textOf(await calling), "clean");
      },
    );

    scene("the whole group ends with its session", { args: STUBBORN }, async ({ server, url }) => {
      const old = await openSession(url);
      const sessions = [(await server.next("initialize")).session, await grandchild(server)];
      await old.delete();
      await Promise.all(sessions.map(({ ended }) => ended));
    });

    scene(
      "a dead server's grandchild has gone before the next server starts",
      { args: ["parent"] },
      async ({ client, server, bridge, name }) => {
        await client.callTool("where");
        const orphan = await grandchild(server);
        await (await server.next("where")).session.crash();
        await bridge.waitForLog(({ server, exitCode }) => server === name && exitCode === 3);
        await client.callTool("where");
        assert.ok(!(await server.next("where")).session.beside.includes(orphan));
      },
    );
  });

  scenes("under startMs", { timeouts: { startMs: 2000 } }, (scene) => {
    scene(
      "one that never answers fails the call by the setting's name, and is ended",
      { started: () => new Promise(() => {}) },
      async ({ client, server }) => {
        const { error } = await client.callTool("where");
        assert.deepEqual(error.data, { reason: "timeout", retryable: true });
        assert.match(error.message, /startMs/);
        await (await server.started.next()).ended;
      },
    );
  });

  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    test(`on ${signal} a running call finishes, and then every child ends`, {
      timeout: 120_000,
    }, async (t) => {
      const server = new Puppet({});
      const { settings, stop } = await serveOnStdio(server, STUBBORN);
      t.after(stop);
      const words = [settings.command, ...settings.args].map((word) => `"${word}"`).join(" ");
      const bridge = await startBridge({
        args: ["--upstream", `stdio:${words} "two words; $HOME"`, "--env", "GIVEN", "--env", "SET=1"],
        env: { GIVEN: "yes", WITHHELD: "secret" },
      });
      t.after(bridge.stop);
      const client = modernClient(bridge.url, { capabilities: ASKABLE });
      const running = client.callTool("job");
      const call = await server.next("job");
      const { args, env } = call.session;
      assert.deepEqual(
        [args.at(-1), env.GIVEN, env.SET, env.WITHHELD],
        ["two words; $HOME", "yes", "1", undefined],
      );
      const pids = [call.session.pid, (await grandchild(server)).pid];
      const listen = await client.listen({ toolsListChanged: true });

      bridge.kill(signal);
      assert.equal((await listen.done).result.resultType, "complete");
      assert.equal((await client.callTool("where")).status, 503);
      call.say("finished");
      assert.equal(textOf(await running), "finished");
      assert.deepEqual(await bridge.exited, { code: 0, signal: null });
      assert.deepEqual(pids.filter(isRunning), []);
    });
  }
});
