import assert from "node:assert/strict";
import { test } from "node:test";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { ClientTasks } from "../../../src/adapters/merge/client-tasks.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";

function heapUsed() {
  setFlagsFromString("--expose-gc");
  runInNewContext("gc")();
  return process.memoryUsage().heapUsed;
}

test("a client's long task ids are told apart, and take little memory", async () => {
  const tasks = new ClientTasks();
  const task = (number) => ({ taskId: String(number).padStart(200_000, "x") });
  const before = heapUsed();
  for (let number = 0; number < 100; number++)
    await tasks.screen("elicitation/create", Fields.EMPTY, async () => ({
      result: Fields.of({ task: task(number) }),
    }));
  assert.ok(heapUsed() - before < 5_000_000);
  assert.deepEqual(
    [0, 99, 100].map((number) => tasks.owns(Fields.of(task(number)))),
    [true, true, false],
  );
});
