import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { clientOf } from "../../support/fleet.ts";
import { park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { legacySession, TRANSPORTS } from "../../support/legacy-session.ts";
import { eventually } from "../../support/polling.ts";
import { retryOf } from "../../support/questions.ts";
import { scenes } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";
import { as, capped, KIB, ledger, legacy, MIB, overloaded, SLOW } from "./rig.ts";

describe("a limit of 4, of which a caller has half", { ...SLOW, concurrency: 3 }, () => {
  let taken = 0;

  async function hold(client, more = {}) {
    const key = `held-${++taken}`;
    const call = client.callTool("write", { key, held: true, ...more });
    let ended = false;
    call.finally(() => (ended = true)).catch(() => {});
    await eventually(() => assert.ok(ended || ledger.entries("began", key).length > 0, key));
    return ended ? call : { free: () => Promise.resolve(ledger.release(key)).then(() => call) };
  }

  /** Each takes one place, and gives either the way to `free` it or the refusal. */
  const takers = {
    calls: (bridge, caller) => hold(clientOf(bridge, "legacy", caller)),
    heldBytes: (bridge, caller) =>
      hold(clientOf(bridge, "legacy", caller), { padding: "x".repeat(850 * KIB) }),
    sessions: (bridge, caller) =>
      hold(
        clientOf(bridge, "legacy", { ...caller, capabilities: { experimental: { [`kind${taken}`]: {} } } }),
      ),
    async parked(bridge, caller) {
      const client = clientOf(bridge, "legacy", caller);
      const params = { name: "ask", arguments: { key: "parked", questions: 1 } };
      const outcome = await client.request("tools/call", params);
      return outcome.error ? outcome : { free: () => client.request("tools/call", retryOf(params, outcome)) };
    },
    async tasks(bridge, caller) {
      const session = await legacySession("streamable", `${bridge.url}/modern`, caller);
      const outcome = await session.request("tools/call", {
        name: "write",
        arguments: { key: "task" },
        task: {},
      });
      return outcome.error ? outcome : { free: session.close };
    },
    async listeners(bridge, caller) {
      const notifications = { resourceSubscriptions: ["test://a"] };
      const listen = await clientOf(bridge, "legacy", caller).open("subscriptions/listen", { notifications });
      return listen.status === 200 ? { free: listen.close } : listen.done;
    },
    async clientSessions(bridge, caller) {
      const session = await legacySession(TRANSPORTS[++taken % 3], `${bridge.url}/modern`, caller);
      if (!session.greeting.result) return session.greeting;
      await session.listen();
      return { free: session.close };
    },
  };

  for (const [limit, take] of Object.entries(takers)) {
    test(`${limit} refuses by name, and one caller cannot use it up`, async (t) => {
      const bridge = await capped(t, {
        limits: { [limit]: limit === "heldBytes" ? 4 * MIB : 4 },
        timeouts: { queueMs: 200 },
      });
      const places = [];
      for (const person of ["ann", "bob"]) {
        places.push(await take(bridge, as(person)), await take(bridge, as(person)));
        for (const { error } of places) assert.equal(error, undefined);
        if (person === "ann") overloaded(await take(bridge, as(person)), `${limit}PerCaller`);
      }
      const outcome = await take(bridge, as("cy"));
      overloaded(outcome, limit);
      assert.equal(outcome.status, limit === "parked" ? 200 : 503);
      await places[0].free();
      await eventually(async () => assert.equal((await take(bridge, as("ann"))).error, undefined));
    });
  }

  test("one caller's questions from a modern server do not push out another's", async (t) => {
    const bridge = await capped(t, { limits: { parked: 4 } });
    const [ann, bob] = ["ann", "bob"].map((person) => clientOf(bridge, "modern", as(person)));
    const retry = await park(bob, "patient");
    for (let at = 0; at < 10; at++) await ann.callTool("ask", { key: "greedy", questions: 1 });
    assert.deepEqual(reportOf(await bob.request("tools/call", retry)).answers, ["patient 1!"]);
  });

  test("a call that has no room to become a task stays a plain call", async (t) => {
    const bridge = await capped(t, {
      limits: { tasks: 1 },
      mcpServers: { tasks: { ...legacy, taskAfterMs: 1 } },
    });
    const client = clientOf(bridge, "tasks", { capabilities: WITH_TASKS });
    assert.equal((await client.callTool("write", { key: "only", held: true })).result.resultType, "task");
    assert.equal(reportOf(await client.callTool("write", { key: "second", ms: 100 })).key, "second");
  });
});

scenes("a bridge at its limit of calls", { limits: { calls: 1, callsPerCaller: 1 } }, (scene) => {
  for (const era of ["legacy", "modern"] as const) {
    scene(`a ping is answered, in front of a ${era} server`, { era }, async ({ url, server }) => {
      const session = await openSession(url);
      void session.callTool("job");
      await server.next("job");
      const ping = await session.request("ping");
      await session.delete();
      assert.deepEqual(ping.result, {}, ping.text);
    });
  }
});
