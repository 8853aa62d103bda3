import assert from "node:assert/strict";
import { availableParallelism } from "node:os";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { SessionLimiter } from "../../../src/upstream/sessions/limiter.ts";

const MIB = 1024 * 1024;
const { signal } = new AbortController();

/** A limiter on a machine of `mib`, where each process that has started takes 64 MiB. */
function rig(t, { kind = "command", limits = {}, authenticated = true, mib = 1e6 } = {}) {
  const lines = [];
  const write = (fields, msg) => lines.push({ ...fields, msg });
  const machine = { takenMib: 0 };
  let running = 0;
  const limiter = new SessionLimiter(
    {
      settings: { target: { kind } },
      timeouts: { queueMs: 0, startMs: 60_000, idleMs: 3_600_000 },
      log: { info: write, warn: write },
      limits,
      authenticated,
    },
    () => ({ total: mib * MIB, available: (mib - machine.takenMib - 64 * running) * MIB }),
  );
  t.after(() => limiter.close());
  const start = async (caller, more = {}) => {
    const evict = () => {
      running--;
      setImmediate(place.release);
    };
    const place = await limiter.admit({ caller, evict, close() {}, ...more }, signal);
    running++;
    place.started();
  };
  const fill = async (callerAt) => {
    for (let at = 0; ; at++) {
      const error = await start(callerAt(at)).catch((error) => error);
      if (error) return error.message;
    }
  };
  return { limiter, start, fill, lines, machine };
}

for (const [title, options, callerAt, refusal] of [
  [
    "a remote server has 10,000 sessions",
    { kind: "url" },
    String,
    /sessions \(10000\).*Raise limits.sessions$/,
  ],
  ["one caller has half of those", { kind: "url" }, () => "ann", /sessionsPerCaller \(5000\)/],
  ["with little memory it has fewer", { kind: "url", mib: 256 }, String, /sessions \(2048\)/],
  ["a stdio server has 1,000 processes", {}, String, /sessions \(1000\)/],
  ["one caller has 32 of those", {}, () => "ann", /sessionsPerCaller \(32\).*Raise limits.sessionsPerCaller/],
  ["so has the only caller", { authenticated: false }, () => "local", /\(32\).*Set limits.sessions/],
  ["processes leave a tenth of the memory free", { mib: 1024 }, String, /sessions \(14\).*Add memory/],
  ["the first process always starts", { mib: 32 }, String, /sessions \(1\)/],
  [
    "limits.sessions replaces all that",
    { mib: 32, authenticated: false, limits: { sessions: 50 } },
    () => "local",
    /sessions \(50\)/,
  ],
]) {
  test(title, async (t) => assert.match(await rig(t, options).fill(callerAt), refusal));
}

test("when other programs take the memory, a newcomer costs one idle session and not all", async (t) => {
  const { limiter, start, machine } = rig(t, { mib: 1024 });
  for (const caller of ["ann", "bob", "cy"]) await start(caller, { idleSince: performance.now() - 60_000 });
  machine.takenMib = 800;
  await sleep(150);
  await start("dee");
  assert.equal(limiter.size, 3);
});

test("a few processes start at a time, and one caller never has every turn", async (t) => {
  const { limiter } = rig(t);
  const turns = Math.max(4, availableParallelism());
  const places = [];
  for (const caller of [...Array(turns).fill("ann"), "bob", "cy"])
    limiter.admit({ caller, close() {} }, signal).then((place) => places.push({ caller, ...place }));
  await sleep(20);
  assert.deepEqual(
    places.map(({ caller }) => caller),
    [...Array(turns - 1).fill("ann"), "bob"],
  );
  for (const place of places.splice(0)) place.started();
  await sleep(20);
  assert.deepEqual(
    places.map(({ caller }) => caller),
    ["ann", "cy"],
  );
});

test("Retry-After is the time until a session may be ended, and ending one is logged with the remedy", async (t) => {
  for (const idleMs of [20_000, 31_000]) {
    const { start, lines } = rig(t, { limits: { sessions: 1 } });
    await start("ann", { idleSince: performance.now() - idleMs });
    const error = await start("bob").catch((error) => error);
    if (idleMs === 20_000) assert.equal(error.details.headers["retry-after"], "10");
    else
      assert.deepEqual(
        [error, lines],
        [
          undefined,
          [
            {
              caller: "ann",
              cause: "The limit sessions (1) is reached. Raise limits.sessions",
              msg: "ended a session to make room",
            },
          ],
        ],
      );
  }
});
