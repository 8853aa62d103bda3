// The official clients and servers on both sides of a merged endpoint.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { EventsClientExtension } from "@modelcontextprotocol/client/ext/events";
import { SkillsClient } from "@modelcontextprotocol/client/ext/skills";
import { Client as LegacyClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { bridgeFor, get, ledgerFor, mirror, scratch } from "../../cli/rig.ts";
import { realServer } from "../../servers/real.ts";
import { MAIN, stdioBridge, testServer } from "../../support/bridge.ts";
import { startFleet } from "../../support/fleet.ts";
import { park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { MODERN, modernClient } from "../../support/modern-client.ts";
import { eventually } from "../../support/polling.ts";
import { SOON } from "./rig.ts";

async function legacyOnStdio(t, command) {
  const client = new LegacyClient({ name: "desk", version: "1" }, { capabilities: { elicitation: {} } });
  client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { name: "Ada" } }));
  const transport = new StdioClientTransport({ ...command, stderr: "pipe" });
  const log = [];
  transport.stderr.on("data", (chunk) => log.push(chunk));
  await client.connect(transport);
  t.after(() => client.close());
  return Object.assign(client, { log });
}

describe("a merged endpoint", { concurrency: 2 }, () => {
  const twins = { one: realServer("everything"), two: realServer("everything") };

  test(
    "on stdio gives the v1 client questions, progress, links and tasks of two equal servers",
    SOON,
    async (t) => {
      const client = await legacyOnStdio(t, stdioBridge({ config: { mcpServers: twins } }));
      await eventually(async () =>
        assert.ok((await client.listTools()).tools.some(({ name }) => name === "two__echo")),
      );
      assert.match(
        JSON.stringify(await client.callTool({ name: "two__trigger-elicitation-request" })),
        /Name: Ada/,
      );

      const progress = [];
      const slow = { name: "one__trigger-long-running-operation", arguments: { duration: 0.3, steps: 3 } };
      await client.callTool(slow, undefined, { onprogress: (step) => progress.push(step.progress) });
      assert.deepEqual(progress.slice(0, 2), [1, 2]);

      const { content } = await client.callTool({ name: "two__get-resource-links", arguments: { count: 1 } });
      const { uri } = content.find(({ type }) => type === "resource_link");
      assert.equal((await client.readResource({ uri })).contents[0].uri, uri);

      await client.listTools();
      const research = { name: "two__simulate-research-query", arguments: { topic: "bridges" } };
      const steps = [];
      for await (const step of client.experimental.tasks.callToolStream(research)) steps.push(step);
      assert.match(steps.at(-1).result.content[0].text, /bridges/);
      assert.deepEqual(
        (await client.experimental.tasks.listTasks()).tasks.map(({ taskId }) => taskId),
        [steps[0].task.taskId],
      );
    },
  );

  test(
    "with search runs a tool that needs a task for a legacy client that asks for none",
    SOON,
    async (t) => {
      const client = await legacyOnStdio(
        t,
        stdioBridge({ args: ["--search"], config: { mcpServers: twins } }),
      );
      const research = { name: "one__simulate-research-query", arguments: { topic: "bridges" } };
      assert.match(
        (await client.callTool({ name: "call_tool", arguments: research })).content[0].text,
        /bridges/,
      );
    },
  );

  test("carries the events and skills of two equal servers", SOON, async (t) => {
    const server = testServer("extensions-stdio.ts");
    const { url } = await bridgeFor(t, {
      args: ["--merge"],
      config: { mcpServers: { a: server, b: server } },
    });
    await Promise.all(["a", "b"].map((name) => modernClient(`${url}/${name}`).request("tools/list")));
    const events = new EventsClientExtension({ pollIntervalFloorMs: 20 });
    const client = new Client(
      { name: "test", version: "1" },
      { versionNegotiation: { mode: { pin: MODERN } }, extensions: [events] },
    );
    await client.connect(new StreamableHTTPClientTransport(new URL(url)));
    t.after(() => client.close());

    for (const delivery of ["poll", "push"] as const) {
      const subscription = await events.subscribe({
        name: "b__said",
        arguments: { room: delivery },
        delivery,
      });
      for (const by of ["a", "b"])
        await client.callTool({ name: `${by}__emit`, arguments: { room: delivery, by } });
      const { value } = await subscription[Symbol.asyncIterator]().next();
      assert.deepEqual([value.name, value.data.by], ["b__said", "b"]);
      await subscription.cancel();
    }
    const skills = new SkillsClient(client);
    const listed = (await skills.list()).skills;
    assert.equal(listed.length, 2);
    for (const skill of listed)
      assert.equal((await skills.read(skill, "references/style.md")).text, "Keep names plain.\n");
  });

  test("finds the server of a retry and of a task on any replica", SOON, async (t) => {
    const ledger = ledgerFor(t);
    const mcpServers = {
      a: ledger.server("legacy"),
      b: ledger.server("legacy", { args: ["b"], taskAfterMs: 1 }),
    };
    const fleet = await startFleet(2, { config: { merged: { all: { servers: ["*"] } }, mcpServers } });
    t.after(fleet.stop);
    const [one, two] = fleet.clients("all");
    const retry = await park(one, "k", { name: "b__ask" });
    assert.deepEqual(reportOf(await two.request("tools/call", retry)).words, ["b"]);

    const tasks = { capabilities: WITH_TASKS };
    const { taskId } = (await one.callTool("b__write", { key: "task", held: true }, tasks)).result;
    const listen = await two.listen({ taskIds: [taskId] }, tasks);
    ledger.release("task");
    const { params } = await listen.next(({ params }) => params.status === "completed");
    listen.close();
    const { result } = await two.request("tasks/get", { taskId }, tasks);
    assert.deepEqual([params.taskId, result.taskId, reportOf(result).words], [taskId, taskId, ["b"]]);
    assert.equal((await two.request("tasks/get", { taskId: "nobody.1" }, tasks)).error.code, -32602);
  });

  test("skips an entry that is this bridge, and stops one that hides behind a shell", SOON, async (t) => {
    const file = join(scratch(t), "servers.json");
    const args = [MAIN, "--config", file, "--listen", "stdio"];
    const hidden = { command: "sh", args: ["-c", `exec "$0" ${args.join(" ")}`, process.execPath] };
    writeFileSync(
      file,
      JSON.stringify({ mcpServers: { a: mirror(), self: { command: process.execPath, args }, hidden } }),
    );
    const client = await legacyOnStdio(t, { command: process.execPath, args, env: process.env });
    await eventually(async () =>
      assert.deepEqual(
        (await client.listTools()).tools.map(({ name }) => name),
        ["a__mirror", "a__fallback"],
      ),
    );
    await eventually(() =>
      assert.match(client.log.join(""), /self.*is this bridge itself.*was started by itself/s),
    );
  });

  test("is not at /mcp unless that is asked for, and the 404 names the flag", SOON, async (t) => {
    const { url } = await bridgeFor(t, { config: { mcpServers: { a: mirror(), b: mirror() } } });
    const { status, text } = await get(url, "/mcp");
    assert.equal(status, 404);
    assert.match(text, /--merge/);
  });
});
