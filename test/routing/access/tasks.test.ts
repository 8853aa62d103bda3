import assert from "node:assert/strict";
import { test } from "node:test";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { EMPTY_REPLY } from "../../../src/protocol/message.ts";
import { BegunTasks } from "../../../src/routing/access/tasks.ts";

test("a task's note does not keep the whole of an endless tool name", async () => {
  const reviewed = [];
  const tasks = new BegunTasks({
    forbids: async ({ params }) => reviewed.push(params.string("name")),
    send: async () => EMPTY_REPLY,
    log: { info() {} },
  });
  const names = ["x".repeat(1024), "y".repeat(1_000_000)];
  for (const [at, name] of names.entries()) {
    const call = {
      method: "tools/call",
      params: Fields.of({ name }),
      profile: { tasks: true },
      caller: { name: "ann" },
    };
    await tasks.note(call, async () => ({ result: Fields.of({ resultType: "task", taskId: `t${at}` }) }));
  }
  await tasks.review();
  assert.deepEqual(reviewed, [names[0], "y".repeat(1024)]);
});
