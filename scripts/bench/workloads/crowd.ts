import { connect } from "../client/client.ts";
import type { Workload } from "../row.ts";
import { callOnce, echo } from "./calls.ts";
import { measure } from "./measure.ts";
import { wrkLoad } from "./wrk.ts";

/** Small calls, each from the next of the bridge's callers. */
export const crowdCalls: Workload = {
  async run(trial, proxy) {
    const call = echo(32)();
    const client = await connect(trial, proxy);
    await callOnce(client, call);
    const requests = { ...call, params: [call.params], callers: proxy.callers };
    return measure(trial, proxy, wrkLoad(trial, proxy, client, requests));
  },
};
