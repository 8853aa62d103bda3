// What goes wrong. Each fault resolves once its cause is gone.

import { setTimeout as sleep } from "node:timers/promises";
import { SERVERS, TIMEOUTS } from "./stage.ts";
import type { Visitor } from "./visitor.ts";

function upsetServer(visitor: Visitor, how: object) {
  return visitor.request(visitor.random.pick(SERVERS), "tools/call", visitor.call("write", how));
}

/** Never the first replica, which must live through the whole run for its leaks to show. */
async function replace({ stage, random, books }: Visitor, signal: NodeJS.Signals) {
  const at = random.between(1, stage.bridges.length - 1);
  const bridge = stage.bridges[at];
  const from = performance.now();
  bridge.kill(signal);
  // A load balancer takes a moment to notice.
  await sleep(200);
  if (signal === "SIGKILL") books.kills.push({ from, to: performance.now() });
  stage.retired.add(bridge);
  const [{ code }, successor] = await Promise.all([bridge.exited, stage.start()]);
  books.check(signal === "SIGKILL" || code === 0, `A replica's drain ended with the exit code ${code}`);
  stage.bridges[at] = successor;
}

export const FAULTS: Record<string, (visitor: Visitor) => Promise<unknown>> = {
  "server crash": (visitor) => upsetServer(visitor, { crash: true }),
  "server hang": (visitor) =>
    upsetServer(visitor, { freezeMs: visitor.random.between(1000, 1.25 * TIMEOUTS.callMs) }),
  "replica kill": (visitor) => replace(visitor, "SIGKILL"),
  "replica drain": (visitor) => replace(visitor, "SIGTERM"),
  async "Redis restart"({ stage: { redis }, random }) {
    await redis.kill();
    await sleep(random.between(0, 1000));
    await redis.restart();
  },
  async "Redis freeze"({ stage: { redis }, random }) {
    redis.freeze();
    await sleep(random.between(500, 3500));
    redis.thaw();
  },
};
