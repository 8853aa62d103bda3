// What it costs to begin using a bridge of some size, and then to go on.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { type Client, connect } from "../client/client.ts";
import type { Workload } from "../row.ts";
import { type Call, callOnce } from "./calls.ts";
import { gather, loopLoad } from "./loop.ts";
import { peak } from "./measure.ts";

const RETRY_MS = 100;
const MAX_RETRIES = 600;

/** A merged list leaves out the servers that take long to start, so a client asks again until it is whole. */
async function untilRight(client: Client, { method, params, isRight }: Call): Promise<void> {
  for (let retries = 0; !isRight(await client.request(method, params)); retries++) {
    assert(retries < MAX_RETRIES, `${method} never gave the right result`);
    await sleep(RETRY_MS);
  }
}

/**
 * Each caller makes the `first` requests, which are timed together from the moment at which the bridge listens.
 * Then the callers take turns at the `later` one, one request at a time.
 */
export function firstUse(first: readonly (() => Call)[], later: () => Call): Workload {
  return {
    needs: "collection",
    async run(trial, proxy) {
      const [program] = proxy.programs;
      const launch = performance.now() - program.startedAt;
      const empty = await program.heap();
      const callers = proxy.callers ?? [proxy.headers];
      const start = performance.now();
      const waiting = callers.values();
      const clients = await gather(callers.length, async () => {
        const client = await connect(trial, { ...proxy, headers: waiting.next().value });
        for (const call of first) await untilRight(client, call());
        return client;
      });
      const total = performance.now() - start;
      const held = (await program.heap()) - empty;

      const call = later();
      let turn = 0;
      const load = loopLoad(1, () => callOnce(clients[turn++ % clients.length] ?? assert.fail(), call));
      await load(trial.seconds / 2);
      const { p50 } = await load(trial.seconds);
      return { launch, total, p50, peak: peak(proxy), held };
    },
  };
}
