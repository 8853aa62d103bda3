import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { CANCELLED } from "../../src/protocol/errors.ts";
import { Stop } from "../../src/runtime/stop.ts";

test("a Stop calls the listeners that an AbortSignal calls, in the same order", () => {
  const heard = (signal, controller, steps) => {
    const calls = [];
    const listeners = [0, 1, 2].map((number) => () => calls.push(number));
    for (const [step, number] of steps) {
      if (step === "abort") controller.abort(CANCELLED);
      else signal[step]("abort", listeners[number]);
    }
    return [calls, signal.aborted, signal.reason];
  };
  const agrees = (steps) => {
    const [stop, controller] = [new Stop(), new AbortController()];
    assert.deepEqual(heard(stop, stop, steps), heard(controller.signal, controller, steps));
  };
  const step = fc.constantFrom("addEventListener", "addEventListener", "removeEventListener", "abort");
  fc.assert(fc.property(fc.array(fc.tuple(step, fc.nat(2))), agrees), { seed: 1, numRuns: 3000 });
});
