import assert from "node:assert/strict";
import { connect } from "../client/client.ts";
import type { Workload } from "../row.ts";
import { gather } from "./loop.ts";
import { measure } from "./measure.ts";
import { wrkLoad } from "./wrk.ts";

/** Starts tasks that never end, and asks after each in turn. */
export function taskPolls(count: number): Workload {
  return {
    capabilities: { extensions: { "io.modelcontextprotocol/tasks": {} } },
    async run(trial, proxy) {
      const client = await connect(trial, proxy);
      const params = await gather(count, async () => {
        const { resultType, taskId } = await client.request("tools/call", { name: "job", arguments: {} });
        assert.equal(resultType, "task");
        return { taskId };
      });
      const requests = { method: "tasks/get", params, connections: 32, marker: '"working"', bytes: 0 };
      return measure(trial, proxy, wrkLoad(trial, proxy, client, requests));
    },
  };
}
