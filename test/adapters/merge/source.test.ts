// The rules at the top of source.ts, on a virtual clock.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as turn } from "node:timers/promises";
import { Copies } from "../../../src/adapters/merge/copies.ts";
import { TOOLS } from "../../../src/adapters/merge/kinds.ts";
import { ListSource } from "../../../src/adapters/merge/source.ts";
import { ANONYMOUS } from "../../../src/protocol/call.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { Stop } from "../../../src/runtime/stop.ts";
import { virtualClock } from "../../support/virtual-clock.ts";

const HOUR_MS = 3_600_000;
const NEVER = 1000 * HOUR_MS;
const rootsReply = (uri) => ({ result: Fields.of({ roots: [{ uri }] }) });

/** One server, and what the clients of one endpoint share. */
function scene(settings = {}) {
  const clock = virtualClock();
  const server = { startMs: 0, listMs: 0, down: false, tools: ["one"], starts: 0, lists: 0, ...settings };
  const files = new Map();
  const copies = new Copies();
  let overdue = new WeakSet();
  const after = (ms, reply) => new Promise((resolve) => clock.schedule(ms, () => resolve(reply)));
  const replyOf = (result) => (server.down ? { error: Fields.EMPTY } : { result: Fields.of(result) });
  const member = {
    name: "a",
    listsDependOn: async () => server.login ?? "nobody",
    consult() {
      server.lists++;
      const tools = server.tools.map((name) => ({ name, inputSchema: { type: "object" } }));
      return after(server.listMs, replyOf({ tools }));
    },
  };
  const remembered = {
    recall: async (key) => files.get(key) && { ...files.get(key), ageMs: clock.now - files.get(key).at },
    remember: (key, results) => files.set(key, { results, at: clock.now }),
  };

  async function pass(ms) {
    for (let left = ms; left >= 0; left -= 100) {
      await turn();
      clock.advance(Math.min(left, 100));
    }
    await turn();
  }

  function client(root = "file:///a") {
    const self = { root, signal: new Stop(), announced: 0 };
    const viewer = {
      key: "client",
      clock,
      overdue,
      remembered,
      callOf: (method, params) => ({ method, params, caller: ANONYMOUS, signal: self.signal }),
      copies,
      changed: (_kind, late) => (self.announced += Number(late)),
      woke: async () => {},
      sourceOf: () => self.source,
    };
    const session = {
      handshake() {
        server.starts++;
        return after(server.startMs, replyOf({ capabilities: { tools: {} } }));
      },
      askRoots: async () => rootsReply(self.root),
    };
    const source = new ListSource(member, viewer, session, true);
    /** The names in a list, and the whole seconds that it took. */
    async function list() {
      const began = clock.now;
      let outcome: unknown;
      void source.list(TOOLS, true).then((result) => {
        outcome = [result?.value("tools").map(({ name }) => name), Math.floor((clock.now - began) / 1000)];
      });
      for (await turn(); !outcome; await turn()) clock.advance(10);
      return outcome;
    }
    return Object.assign(self, { source, list });
  }
  /** Only the files outlast a run. */
  function restart() {
    overdue = new WeakSet();
  }
  return { clock, server, client, pass, restart };
}

test("a server that hangs at its start is waited for once, and its late list is announced", async () => {
  const { client, pass } = scene({ startMs: 8000 });
  const ann = client();
  assert.deepEqual(await ann.list(), [undefined, 5]);
  assert.deepEqual(await ann.list(), [undefined, 0]);
  await pass(3500);
  assert.equal(ann.announced, 1);
  assert.deepEqual(await ann.list(), [["one"], 0]);
});

test("the five seconds hold the start and the first list together", async () => {
  assert.deepEqual(await scene({ startMs: 3000, listMs: 3000 }).client().list(), [undefined, 5]);
});

test("later clients wait only a second for that server, until it has started for one", async () => {
  const { client, server } = scene({ startMs: NEVER });
  await client().list();
  assert.deepEqual(await client().list(), [undefined, 1]);
  server.startMs = 0;
  await client().list();
  Object.assign(server, { startMs: 3000, login: "another" });
  assert.deepEqual(await client().list(), [["one"], 3]);
});

for (const [where, hang] of Object.entries({ start: { startMs: NEVER }, list: { listMs: NEVER } })) {
  test(`a server that hangs at its ${where} costs later runs a second, and is remembered once it works`, async () => {
    const { client, server, pass, restart } = scene(hang);
    assert.deepEqual(await client().list(), [undefined, 5]);
    await pass(0);
    restart();
    assert.deepEqual(await client().list(), [undefined, 1]);
    restart();
    Object.assign(server, { startMs: 3000, listMs: 0 });
    await client().list();
    await pass(3000);
    restart();
    assert.deepEqual([await client().list(), server.starts], [[["one"], 0], 3]);
  });
}

test("a slow list gives way to the last good one after a second, and after a failure at once", async () => {
  const { client, server, pass } = scene();
  const ann = client();
  await ann.list();
  Object.assign(server, { listMs: 2000, down: true });
  assert.deepEqual(await ann.list(), [["one"], 1]);
  await pass(2000);
  Object.assign(server, { down: false, tools: ["two"] });
  assert.deepEqual(await ann.list(), [["one"], 0]);
  await pass(2500);
  assert.equal(ann.announced, 1);
});

test("a server that is down is tried again unasked, but not for a client that has gone", async () => {
  const { client, server, pass } = scene({ down: true });
  const [stays, leaves] = [client(), client()];
  await Promise.all([stays.list(), leaves.list()]);
  leaves.signal.abort();
  Object.assign(server, { down: false, starts: 0 });
  await pass(5000);
  assert.deepEqual([server.starts, stays.announced], [1, 1]);
});

test("a remembered list starts no server until it is a day old, for a new client or one that has stayed", async () => {
  const { client, server, clock, pass } = scene();
  await client().list();
  server.tools = ["two"];
  clock.advance(23 * HOUR_MS);
  const stayed = client();
  assert.deepEqual([await stayed.list(), server.starts], [[["one"], 0], 1]);

  clock.advance(2 * HOUR_MS);
  for (const late of [stayed, client()]) assert.deepEqual(await late.list(), [["one"], 0]);
  await pass(500);
  assert.deepEqual([server.starts, stayed.announced], [3, 1]);
  assert.deepEqual([await client().list(), server.starts], [[["two"], 0], 3]);
});

test("tools that a server adds before its first call are remembered, and later ones are not", async () => {
  const { client, server, pass } = scene();
  const ann = client();
  const add = async (name) => {
    server.tools = [...server.tools, name];
    ann.source.heard("tools");
    await pass(200);
  };
  await ann.list();
  await add("early");
  await ann.source.prepare();
  await add("unlocked");
  assert.deepEqual(await ann.list(), [["one", "early", "unlocked"], 0]);
  assert.deepEqual(await client().list(), [["one", "early"], 0]);
});

test("a session that has seen a login leaves nothing to be remembered for that login", async () => {
  const { client, server, pass } = scene();
  const ann = client();
  await ann.list();
  Object.assign(server, { login: "ann", tools: ["two"] });
  ann.source.heard("tools");
  await pass(200);
  await client().list();
  assert.equal(server.starts, 2);
});

test("a server that announces changes faster than it lists is listed all the same, and not without end", async () => {
  const { client, server, clock, pass } = scene({ listMs: 300 });
  const ann = client();
  for (let ms = 100; ms < 9000; ms += 100) clock.schedule(ms, () => ann.source.heard("tools"));
  assert.deepEqual(await ann.list(), [["one"], 0]);
  await pass(9000);
  assert.equal(server.lists, 11);
});

test("the lists of a server that asked for roots are good for those roots alone", async () => {
  const { client, server, pass } = scene();
  const first = client("file:///a");
  await first.list();
  first.source.gaveRoots(rootsReply(first.root));
  await pass(100);
  server.tools = ["two"];
  const same = client("file:///a");
  assert.deepEqual([await same.list(), server.starts], [[["one"], 0], 1]);
  assert.deepEqual(await client("file:///b").list(), [["two"], 0]);

  same.root = "file:///b";
  same.source.rootsChanged();
  await pass(500);
  assert.deepEqual([server.starts, same.announced], [3, 1]);
});

test("a server that is down is not tried again for a client that has let go of it", async () => {
  const { client, server, pass } = scene({ down: true });
  const ann = client();
  await ann.list();
  const { starts } = server;
  ann.source = undefined;
  await pass(10_000);
  assert.equal(server.starts, starts);
});
