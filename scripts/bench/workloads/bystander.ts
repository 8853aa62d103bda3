// How long large results hold up the small calls of the same server.

import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../client/client.ts";
import type { Payload } from "../programs/payloads.ts";
import type { Workload } from "../row.ts";
import { callOnce, echo, transfer } from "./calls.ts";
import { peak } from "./measure.ts";

const LARGE_CALLS = 5;
const PAUSE_MS = 2;

/** The slowest of the small calls that are made one at a time while these results pass. */
export function besideLarge(wanted: Payload): Workload {
  return {
    async run(trial, proxy) {
      const client = await connect(trial, proxy);
      const large = transfer({ wanted })();
      // The server builds its payload at the first call.
      await callOnce(client, large);

      let passing = true;
      let bystander = 0;
      async function small() {
        for (; passing; await sleep(PAUSE_MS)) {
          const sent = performance.now();
          await callOnce(client, echo(1)());
          bystander = Math.max(bystander, performance.now() - sent);
        }
      }
      async function pass() {
        for (let calls = 0; calls < LARGE_CALLS; calls++) await callOnce(client, large);
        passing = false;
      }
      await Promise.all([small(), pass()]);
      return { bystander, peak: peak(proxy) };
    },
  };
}
