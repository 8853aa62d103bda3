// A real task-only tool that asks a question halfway, for modern clients.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import type { Wire } from "../../servers/conformance/fixture.ts";
import { realServer } from "../../servers/real.ts";
import { type Bridge, startBridge } from "../../support/bridge.ts";
import { modernClient } from "../../support/modern-client.ts";
import { ASKABLE, questionsOf } from "../../support/questions.ts";
import { textOf } from "../../support/scenes.ts";
import { EXTENSION, RELATED, taskOf, WITH_TASKS } from "../../support/task-client.ts";

describe("server-everything's ambiguous research query", { concurrency: true, timeout: 180_000 }, () => {
  const research = (topic: string) => ({
    name: "simulate-research-query",
    arguments: { topic, ambiguous: true },
  });
  const answer = { action: "accept", content: { interpretation: "historical" } };
  let bridge: Bridge;
  before(async () => {
    bridge = await startBridge({
      config: { mcpServers: { everything: realServer("everything") }, timeouts: { drainMs: 0 } },
    });
  });
  after(() => bridge.stop());

  test("completes as a task, with its question and its changes on a listen", async () => {
    const client = modernClient(bridge.url, WITH_TASKS);
    const { capabilities } = (await client.request("server/discover")).result;
    assert.deepEqual([capabilities.extensions, capabilities.tasks], [{ [EXTENSION]: {} }, undefined]);
    const task = taskOf(client, await client.request("tools/call", research("rome")));
    const listen = await client.listen({ taskIds: [task.taskId] });
    const [[key, question]] = Object.entries<Wire>((await task.reach("input_required")).inputRequests);
    assert.match(question.params.message, /"rome"/);
    assert.equal(
      (await task.send("update", { inputResponses: { [key]: answer } })).result.resultType,
      "complete",
    );
    const { params } = await listen.next(({ params }) => params.status === "completed");
    assert.match(params.result.content[0].text, /rome \(historical\)/);
    assert.deepEqual((await task.reach("completed")).result, params.result);
    assert.ok(listen.notifications.some(({ params }) => params.statusMessage === "Generating report..."));
  });

  test("completes as an ordinary call without the extension", async () => {
    const client = modernClient(bridge.url, { capabilities: ASKABLE });
    const talk = await client.converse("tools/call", research("troy"), () => answer);
    assert.match(textOf(talk), /troy \(historical\)/);
    assert.deepEqual(
      talk.questions.map(({ params }) => /"(\w+)"/.exec(params.message)?.[1]),
      ["troy"],
    );
    assert.ok(!talk.text.includes(RELATED));
  });

  test("is cancelled at its question, on the server too", async () => {
    const client = modernClient(bridge.url, WITH_TASKS);
    const task = taskOf(client, await client.request("tools/call", research("ur")));
    await task.reach("input_required");
    await task.send("cancel");
    assert.equal((await task.reach("cancelled")).inputRequests, undefined);
    await bridge.waitForLog(({ msg }) => String(msg).includes('from terminal status "cancelled"'));
  });

  test("is cancelled on the server when a client without the extension never answers", async (t) => {
    const config = { mcpServers: { everything: realServer("everything") }, timeouts: { parkMs: 100 } };
    const impatient = await startBridge({ config });
    t.after(impatient.stop);
    questionsOf(
      await modernClient(impatient.url, { capabilities: ASKABLE }).request("tools/call", research("tyre")),
    );
    await impatient.waitForLog(({ msg }) => String(msg).includes('from terminal status "cancelled"'));
  });
});
