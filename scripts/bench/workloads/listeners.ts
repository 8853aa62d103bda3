import { connect } from "../client/client.ts";
import type { Workload } from "../row.ts";
import { gather, loopLoad } from "./loop.ts";
import { measure } from "./measure.ts";

const WARM_DELIVERIES = 50_000;

/** One call is one notification, from the tool that sends it until the last listener has it. */
export function fanOut(listeners: number): Workload {
  return {
    async run(trial, proxy) {
      let round = 0;
      let missing = 0;
      let allHeard = () => {};

      await gather(listeners, async () => {
        const listener = await connect(trial, proxy);
        let heard = 0;
        await new Promise<void>((acknowledged, refused) => {
          listener.onNotification = (method) => {
            if (method === "notifications/subscriptions/acknowledged") acknowledged();
            else if (++heard !== round) trial.scope.fail(new Error(`A listener got a stray ${method}`));
            else if (--missing === 0) allHeard();
          };
          listener
            .request("subscriptions/listen", { notifications: { toolsListChanged: true } })
            .catch(refused);
        });
      });

      const client = await connect(trial, proxy);
      const notify = () => {
        [round, missing] = [round + 1, listeners];
        const delivered = new Promise<void>((resolve) => {
          allHeard = resolve;
        });
        return Promise.all([delivered, client.request("tools/call", { name: "notify", arguments: {} })]);
      };
      return measure(trial, proxy, loopLoad(1, notify), WARM_DELIVERIES / listeners);
    },
  };
}
