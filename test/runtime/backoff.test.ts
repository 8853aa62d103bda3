import assert from "node:assert/strict";
import { test } from "node:test";
import { BridgeError } from "../../src/protocol/errors.ts";
import { Backoff, FORGIVEN_MS } from "../../src/runtime/backoff.ts";

const cause = new BridgeError("upstream_closed", "exited");

function delays(backoff, cheap) {
  return Array.from({ length: 8 }, () => {
    backoff.fail(cause, cheap, 0);
    return backoff.remaining(0);
  });
}

test("the first failure costs nothing, and later ones double up to a bound", () => {
  assert.deepEqual(delays(new Backoff(), false), [0, 250, 500, 1000, 2000, 4000, 8000, 10_000]);
  assert.equal(Math.max(...delays(new Backoff(), true)), 1000);
});

test("a long calm forgives earlier failures", () => {
  const backoff = new Backoff();
  delays(backoff, false);
  backoff.fail(cause, false, FORGIVEN_MS + 1);
  assert.equal(backoff.remaining(FORGIVEN_MS + 1), 0);
});

test("in a long delay a call fails at once, with the cause, as one that may be sent again", async () => {
  const backoff = new Backoff();
  for (let failure = 0; failure < 8; failure++) backoff.fail(cause, false);
  await assert.rejects(backoff.wait(new AbortController().signal), { message: "exited", retryable: true });
});
