// The tasks extension, from a modern client's side.
import assert from "node:assert/strict";
import type { Wire } from "../servers/conformance/fixture.ts";
import type { ModernClient } from "./modern-client.ts";
import { until } from "./polling.ts";
import { ASKABLE } from "./questions.ts";

export const EXTENSION = "io.modelcontextprotocol/tasks";
export const RELATED = "io.modelcontextprotocol/related-task";
export const WITH_TASKS = { capabilities: { ...ASKABLE, extensions: { [EXTENSION]: {} } } };

/** The task that a call has become. `reach` polls it up to a status, and fails if it ends in another. */
export function taskOf(client: ModernClient, { result, text }: Wire) {
  assert.equal(result?.resultType, "task", text);
  const { taskId } = result;
  const send = (method: string, params = {}, options = {}) =>
    client.request(`tasks/${method}`, { taskId, ...params }, options);
  const reach = (status: string) =>
    until(async () => {
      const { result, text } = await send("get");
      assert.ok([status, "working", "input_required"].includes(result?.status), text);
      return result.status === status && result;
    });
  return { taskId, created: result, send, reach };
}
