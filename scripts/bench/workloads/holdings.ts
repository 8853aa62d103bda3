// What it costs to hold things. The heap is read after a forced collection. RSS is read with its garbage,
// against a baseline without any.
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

async function collected({ programs: [program] }: Running) {
  const heap = await program.heap();
  return { heap, resident: program.resident("VmRSS") };
}

/** Plain calls come first, so that compiled code and the young generation do not count as growth. */
async function growth<T>(trial: Trial, proxy: Running, hold: () => Promise<T>) {
  await warmUp(trial, await loadOf(trial, proxy, await connect(trial, proxy), echo(32)()));
  const empty = await collected(proxy);
  const start = performance.now();
  const things = await hold();
  const grown = proxy.programs[0].resident("VmRSS") - empty.resident;
  const held = (await collected(proxy)).heap - empty.heap;
  return { things, empty, tookMs: performance.now() - start, figures: { peak: peak(proxy), grown, held } };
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
      const { things, figures, empty, tookMs } = await growth(trial, proxy, () => gather(count, park));
      assert(tookMs < parkMs, `Parking took longer than parkMs (${parkMs}): is the machine busy?`);

      // The oldest call can still be resumed, so all were parked when memory was read.
      const [oldest, next] = things;
      assert(oldest && next);
      await finish(client, oldest);

      await sleep(parkMs + EXPIRY_SLACK_MS, undefined, { ref: false });
      const expired = await collected(proxy);
      await assert.rejects(finish(client, next), /The reply is an error/, "A call outlived parkMs");
      return {
        ...figures,
        left: (100 * (expired.heap - empty.heap)) / figures.held,
        kept: expired.resident - empty.resident,
      };
    },
  };
}
