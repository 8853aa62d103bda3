// What it costs to hold things. RSS is read as the system sees it, and the heap after a forced collection.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../client/client.ts";
import type { Running, Trial, Workload } from "../row.ts";
import { callOnce, echo, loadOf } from "./calls.ts";
import { gather } from "./loop.ts";
import { peak, warmUp } from "./measure.ts";
import { ASKABLE, ask, finish } from "./questions.ts";

/** Time for a sweep that runs once a second to pass. */
const EXPIRY_SLACK_MS = 2000;

/** Plain calls come first, so that compiled code and the young generation do not count as growth. */
async function growth<T>(trial: Trial, proxy: Running, hold: () => Promise<T>) {
  const [program] = proxy.programs;
  const read = async () => ({ resident: program.resident("VmRSS"), heap: await program.heap() });
  await warmUp(trial, await loadOf(trial, proxy, await connect(trial, proxy), echo(32)()));

  const before = await read();
  const things = await hold();
  const after = await read();
  const figures = {
    peak: peak(proxy),
    grown: after.resident - before.resident,
    held: after.heap - before.heap,
  };
  return { things, figures, emptyHeap: before.heap };
}

/** Each session holds its GET stream open, as the official client's does. */
export function idleSessions(count: number): Workload {
  return {
    needs: "collection",
    async run(trial, proxy) {
      const { things, figures } = await growth(trial, proxy, () =>
        gather(count, () => connect(trial, proxy)),
      );
      // Memory that was saved by dropping sessions would not count.
      const call = echo(1)();
      const clients = things.values();
      await gather(count, () => callOnce(clients.next().value ?? assert.fail(), call));
      return figures;
    },
  };
}

export function parkedCalls(count: number, parkMs: number): Workload {
  return {
    needs: "collection",
    capabilities: ASKABLE,
    async run(trial, proxy) {
      const client = await connect(trial, proxy);
      const park = async () => {
        const asked = await ask(client);
        assert.equal(asked.result.resultType, "input_required");
        return asked;
      };
      const { things, figures, emptyHeap } = await growth(trial, proxy, () => gather(count, park));

      // The oldest call can still be resumed, so all were parked when memory was read.
      const [oldest, next] = things;
      assert(oldest && next);
      await finish(client, oldest);

      await sleep(parkMs + EXPIRY_SLACK_MS, undefined, { ref: false });
      const left = (100 * ((await proxy.programs[0].heap()) - emptyHeap)) / figures.held;
      await assert.rejects(finish(client, next), /The reply is an error/, "A call outlived parkMs");
      return { ...figures, left };
    },
  };
}
