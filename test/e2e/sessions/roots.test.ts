// Roots can widen a server's access, and belong to the session and not to a call.

import assert from "node:assert/strict";
import type { Wire } from "../../servers/conformance/fixture.ts";
import type { Received } from "../../servers/puppet/puppet.ts";
import { ALL_CAPABILITIES } from "../../support/modern-client.ts";
import { questionsOf, retryOf } from "../../support/questions.ts";
import { CALLERS, scenes, textOf } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";

const ROOTS = { roots: [{ uri: "file:///mine" }] };
const WITH_ROOTS = { capabilities: ALL_CAPABILITIES };
/** There, as on stdio, one session takes the roots of whichever call can carry the question. */
const SINGLE = { sessions: "single" };
const WHERE = { name: "where" };

const askForRoots = ({ session }: Received) =>
  Object.assign(session, { roots: session.request("roots/list") });
const eager = (roots?: unknown, more = {}) => ({
  settings: { roots, ...more },
  on: { "notifications/initialized": askForRoots },
});
const methodsOf = (parked: Wire) => Object.values(questionsOf(parked)).map(({ method }) => method);

scenes("roots", CALLERS, (scene) => {
  scene("are withheld by default, from both eras", eager(), async ({ client, server, url }) => {
    textOf(await client.callTool("where", {}, WITH_ROOTS));
    const old = await openSession(url, { ...WITH_ROOTS, headers: { "x-user": "ann" } });
    await old.send({ method: "notifications/roots/list_changed" });
    textOf(await old.callTool("where"));
    assert.equal(server.live.length, 2);
    for (const { greeting, roots } of server.live) {
      assert.equal(greeting.capabilities.roots, undefined);
      assert.equal((await roots.answer).error.code, -32601);
    }
    assert.deepEqual(server.seen("notifications/roots/list_changed"), []);
  });

  scene(
    "of a fixed list are given by the bridge, whatever the client declares",
    eager(["file:///fixed"]),
    async ({ client, server, url }) => {
      textOf(await client.callTool("where"));
      textOf(await (await openSession(url, { headers: { "x-user": "ann" } })).callTool("where"));
      assert.equal(server.live.length, 2);
      for (const { greeting, roots } of server.live) {
        assert.ok(greeting.capabilities.roots);
        assert.deepEqual((await roots.answer).result, { roots: [{ uri: "file:///fixed" }] });
      }
    },
  );

  scene(
    "of one caller's two projects each get a session, and lists get neither's",
    eager("client"),
    async ({ as, server }) => {
      const client = as("ann", WITH_ROOTS);
      const whereIn = async (uri) =>
        textOf(await client.converse("tools/call", WHERE, () => ({ roots: [{ uri }] })));
      const places = [];
      for (const uri of ["file:///one", "file:///two", "file:///one"]) places.push(await whereIn(uri));
      assert.deepEqual(places, ["legacy 0", "legacy 1", "legacy 0"]);
      await client.request("tools/list");
      const given = await Promise.all(
        server.live.map(async ({ roots }) => (await roots.answer).result.roots),
      );
      assert.deepEqual(given, [[{ uri: "file:///one" }], [{ uri: "file:///two" }], []]);
    },
  );

  scene("that come with a first request spare it the round", eager("client"), async ({ as }) => {
    textOf(await as("ann", WITH_ROOTS).request("tools/call", { ...WHERE, inputResponses: { roots: ROOTS } }));
  });

  scene(
    "that are asked for after initialized are collected before the first call is sent",
    eager("client", SINGLE),
    async ({ as, server }) => {
      const client = as("ann", WITH_ROOTS);
      assert.equal((await client.request("tools/list")).result.resultType, "complete");
      const parked = await client.request("tools/call", WHERE);
      assert.deepEqual(methodsOf(parked), ["roots/list"]);
      const [{ roots }] = server.live;
      assert.deepEqual([server.seen("where"), roots.answers()], [[], []]);

      textOf(
        await client.request(
          "tools/call",
          retryOf(WHERE, parked, { [Object.keys(questionsOf(parked))[0]]: ROOTS }),
        ),
      );
      assert.deepEqual(
        roots.answers().map(({ result }: Wire) => result),
        [ROOTS],
      );
      textOf(await client.request("tools/call", WHERE));
    },
  );

  scene(
    "reach a server that gave up, by roots/list_changed",
    eager("client", SINGLE),
    async ({ as, server }) => {
      const client = as("ann", WITH_ROOTS);
      await client.request("tools/list");
      const [session] = server.live;
      session.roots.withdraw();
      await session.sync();
      server.script.on = { "notifications/roots/list_changed": askForRoots };
      textOf(await client.converse("tools/call", WHERE, () => ROOTS));
      assert.equal(server.seen("notifications/roots/list_changed").length, 1);
      assert.deepEqual((await session.roots.answer).result, ROOTS);
    },
  );

  scene(
    "are still collected after a client that was asked never came back",
    eager("client", SINGLE),
    async ({ as, server }) => {
      const client = as("ann", WITH_ROOTS);
      questionsOf(await client.request("tools/call", WHERE));
      textOf(await client.converse("tools/call", WHERE, () => ROOTS));
      assert.deepEqual((await server.live[0].roots.answer).result, ROOTS);
      assert.equal(server.seen("where").length, 1);
    },
  );

  scene(
    "that are asked for during a call are in one round with its other questions",
    { settings: { roots: "client", ...SINGLE } },
    async ({ client, server }) => {
      const parking = client.callTool("job", {}, WITH_ROOTS);
      const call = await server.next("job");
      call.request("roots/list");
      call.elicit("And?");
      const { roots, 1: first } = questionsOf(await parking);
      assert.deepEqual([roots.method, first.method], ["roots/list", "elicitation/create"]);
    },
  );

  scene(
    "that are asked for while the only call is parked come with its next round",
    { settings: { roots: "client", ...SINGLE } },
    async ({ as, server }) => {
      const client = as("ann", WITH_ROOTS);
      const parking = client.request("tools/call", { name: "job" });
      const call = await server.next("job");
      call.elicit("And?");
      const parked = await parking;
      call.request("roots/list");
      await call.session.sync();
      const signal = AbortSignal.timeout(20_000);
      assert.deepEqual(
        methodsOf(await client.request("tools/call", retryOf({ name: "job" }, parked, "so"), { signal })),
        ["roots/list"],
      );
    },
  );

  scene(
    "are not declared or invented for a client without them",
    eager("client"),
    async ({ client, server }) => {
      textOf(await client.callTool("where"));
      const [{ greeting, roots, sync }] = server.live;
      await sync();
      assert.equal(greeting.capabilities.roots, undefined);
      assert.ok(roots.answers().every(({ error }: Wire) => error));
    },
  );

  scene(
    "do not hang a call whose client has none",
    { settings: { roots: "client" } },
    async ({ client, server }) => {
      const calling = client.callTool("job");
      const call = await server.next("job");
      assert.ok((await call.request("roots/list").answer).error);
      call.say("did without");
      await calling;
    },
  );

  scene(
    "of one caller never reach a session that others share",
    eager("client", { sessions: "shared" }),
    async ({ client, server }) => {
      textOf(await client.callTool("where", {}, WITH_ROOTS));
      assert.ok((await server.live[0].roots.answer).error);
    },
  );

  scene("of a legacy client are asked for on its stream", eager("client"), async ({ server, url }) => {
    const old = await openSession(url, { ...WITH_ROOTS, headers: { "x-user": "ann" } });
    await server.next("notifications/initialized");
    const stream = await old.get();
    await old.send({ id: (await stream.next("roots/list")).id, result: ROOTS });
    assert.deepEqual((await server.live[0].roots.answer).result, ROOTS);
    await old.send({ method: "notifications/roots/list_changed" });
    await server.next("notifications/roots/list_changed");
  });
});
