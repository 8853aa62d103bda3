import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { command } from "../../cluster/rig.ts";
import {
  type AuthorizationServer,
  serve,
  startAuthorizationServer,
} from "../../support/authorization-server.ts";
import { bearer, clientOf, type Fleet, monitor, startFleet, stopNow } from "../../support/fleet.ts";
import { createLedger, park, reportOf, WITH_TASKS } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";

const AUDIENCE = "https://bridge.example/mcp";
const SERVERS = ["legacy", "legacy-shared", "modern", "modern-shared"];
/** Every argument, question, answer and result of these tests holds it. */
const PAYLOAD = "private-payload";

/** These may not even pass through Redis. */
const credentials = {
  ann: "secret-token-of-ann",
  wrong: "secret-token-that-is-wrong",
  redis: "secret-password-of-redis",
  variable: "secret-variable-of-a-server",
  argument: "secret-argument-of-a-server",
  header: "secret-header-of-a-server",
  query: "secret-query-of-a-server",
  userinfo: "secret-password-of-a-server",
};

describe("two callers on two replicas", { timeout: 240_000 }, () => {
  const ledger = createLedger();
  const handles = [];
  const ann = { ...bearer(credentials.ann), capabilities: WITH_TASKS };
  let bob: typeof ann;
  let idp: AuthorizationServer;
  let broken: Awaited<ReturnType<typeof serve>>;
  let fleet: Fleet;
  let commands: () => Promise<string[]>;

  before(async () => {
    idp = await startAuthorizationServer();
    credentials.jwt = await idp.sign({ aud: AUDIENCE, sub: "bob" });
    credentials.expired = await idp.sign({ aud: AUDIENCE, sub: "bob", exp: 1 });
    bob = { ...bearer(credentials.jwt), capabilities: WITH_TASKS };
    // An error page that repeats what it was sent.
    broken = await serve(({ url, rawHeaders }, response) =>
      response.writeHead(500).end(`${url} ${rawHeaders}`),
    );
    const settings = {
      env: { API_TOKEN: credentials.variable },
      args: [`--api-key=${credentials.argument}`],
    };
    const mcpServers = {
      ...Object.fromEntries(
        SERVERS.map((name) => {
          const [era, sessions] = name.split("-");
          return [name, ledger.server(era, { ...settings, sessions, asks: ["ask"], taskAfterMs: 200 })];
        }),
      ),
      broken: {
        url: `${broken.origin.replace("//", `//user:${credentials.userinfo}@`)}/mcp?key=${credentials.query}`,
        headers: { "x-api-key": credentials.header },
      },
    };
    const auth = {
      tokens: { ann: credentials.ann },
      jwt: { issuer: idp.issuer, audience: AUDIENCE },
      admins: ["ann"],
    };
    const redis = { password: credentials.redis };
    fleet = await startFleet(2, { config: { logLevel: "trace", auth, mcpServers }, redis });
    commands = await monitor(fleet.redis);
  });
  after(async () => {
    await fleet.stop();
    for (const server of [idp, broken]) server.close();
    ledger.remove();
  });

  const plain = (options) => ({ headers: options.headers });

  for (const server of SERVERS) {
    test(`another caller's requestState is as good as a forged one, toward ${server}`, async () => {
      const key = `${PAYLOAD}-state-${server}`;
      const [home, away] = fleet.clients(server, plain(ann));
      const retry = await park(home, key);
      handles.push(retry.requestState);
      for (const thief of fleet.clients(server, plain(bob))) {
        const { error } = await thief.request("tools/call", retry);
        assert.equal(error?.code, -32602);
        assert.deepEqual(
          error,
          (await thief.request("tools/call", { ...retry, requestState: "forged" })).error,
        );
      }
      assert.deepEqual(ledger.entries("began", key), []);
      assert.deepEqual(reportOf(await away.request("tools/call", retry)).answers, [`${key} 1!`]);
      // The outcome is kept for a repeated retry, and that is no more another's to have.
      for (const thief of fleet.clients(server, plain(bob))) {
        assert.equal((await thief.request("tools/call", retry)).error?.code, -32602);
      }
    });

    test(`another caller's task cannot be read, answered, cancelled or followed, toward ${server}`, async () => {
      const key = `${PAYLOAD}-task-${server}`;
      const [home] = fleet.clients(server, ann);
      const { taskId } = (await home.callTool("write", { key, held: true, task: true })).result;
      handles.push(taskId);
      for (const thief of fleet.clients(server, bob)) {
        for (const method of ["tasks/get", "tasks/update", "tasks/cancel"]) {
          const { error } = await thief.request(method, { taskId, inputResponses: {} });
          assert.equal(error?.code, -32602);
          assert.deepEqual(
            error,
            (await thief.request(method, { taskId: "forged", inputResponses: {} })).error,
          );
        }
        assert.ok((await thief.request("tasks/list")).error);
        const listen = await thief.listen({ taskIds: [taskId] });
        assert.deepEqual(listen.acknowledged.params.notifications.taskIds ?? [], []);
        listen.close();
      }
      for (const url of fleet.urls(server)) {
        const thief = await legacySession("streamable", url, bob);
        for (const method of ["tasks/get", "tasks/result", "tasks/cancel"]) {
          assert.ok((await thief.request(method, { taskId })).error);
        }
        await thief.close();
      }
      assert.equal((await home.request("tasks/get", { taskId })).result.status, "working");
      ledger.release(key);
    });

    for (const transport of ["streamable", "sse"]) {
      test(`another caller's ${transport} session is unknown, toward ${server}`, async () => {
        const key = `${PAYLOAD}-${transport}-${server}`;
        const session = await legacySession(transport, fleet.urls(server)[0], ann);
        handles.push(session.id);
        const running = session.callTool("write", { key, held: true });
        await ledger.saw("began", key);
        for (const url of fleet.urls(server)) {
          const call = await session.callTool("write", { key: "stolen" }, { ...bob, url });
          assert.equal(call.status, 404);
          const cancel = { method: "notifications/cancelled", params: { requestId: running.id } };
          assert.equal((await session.send(cancel, bob.headers, url)).status, 404);
          for (const verb of transport === "sse" ? [] : ["GET", "DELETE"]) {
            const response = await session.http(
              verb,
              undefined,
              { ...bob.headers, "last-event-id": "2-0" },
              url,
            );
            assert.equal(response.resume().statusCode, 404);
          }
        }
        ledger.release(key);
        assert.equal(reportOf(await running).key, key);
        reportOf(await session.callTool("write", { key }, { url: fleet.urls(server)[1] }));
        assert.deepEqual(ledger.entries("began", "stolen"), []);
      });
    }
  }

  for (const server of ["legacy", "modern"]) {
    test(`a caller hears none of another's updates, and has none of its state, toward ${server}`, async () => {
      const filter = { resourceSubscriptions: ["test://ann", "test://bob"] };
      const [ours, theirs] = [ann, bob].map((caller) => clientOf(fleet.bridges[1], server, plain(caller)));
      const listen = await theirs.listen(filter);
      const own = await ours.listen(filter);
      const first = reportOf(await ours.callTool("write", { key: PAYLOAD, update: "test://ann" }));
      await own.next();
      const second = reportOf(await theirs.callTool("write", { key: PAYLOAD, update: "test://bob" }));
      assert.equal((await listen.next()).params.uri, "test://bob");
      assert.notEqual(first.pid, second.pid);
      for (const each of [listen, own]) each.close();
    });
  }

  test("no secret, handle or payload is in a log, an error, a metric or anything that Redis stores", async () => {
    const errors = [];
    for (const bridge of fleet.bridges) {
      for (const token of [credentials.wrong, credentials.expired]) {
        errors.push(
          (await clientOf(bridge, "legacy", bearer(token)).callTool("write", { key: PAYLOAD })).text,
        );
      }
      const client = clientOf(bridge, "legacy", plain(ann));
      errors.push((await client.request("tools/call", {}, { body: `{"${PAYLOAD}` })).text);
      errors.push((await clientOf(bridge, "broken", ann).callTool("write", { key: PAYLOAD })).text);
      reportOf(await client.callTool("write", { key: PAYLOAD, padding: PAYLOAD.repeat(20_000) }));
      errors.push((await client.callTool("write", { key: PAYLOAD, crash: true })).text);
      handles.push((await park(client, PAYLOAD)).requestState);
    }
    for (const error of errors) assert.match(error, /"error"/);
    for (const path of ["/metrics", "/readyz/broken"]) {
      for (const { url } of fleet.bridges)
        errors.push(await (await fetch(new URL(path, url), bearer(credentials.ann))).text());
    }

    const keys = await command(fleet.redis, "KEYS", "*");
    const stored = [...keys, ...(await command(fleet.redis, "MGET", ...keys))].join("\n");
    const sent = (await commands()).filter((line) => !/"(AUTH|HELLO)"/i.test(line));
    const written = sent.filter((line) => !/"PUBLISH"/i.test(line)).join("\n");
    assert.match(written, /"SET" "mcp-bridge:v1:record:/);
    assert.match(written, /"SET" "mcp-bridge:v1:parcel:/);

    await fleet.redis.kill();
    for (const bridge of fleet.bridges)
      await bridge.waitForLog(({ msg }) => /Redis is unavailable/.test(msg));
    errors.push((await clientOf(fleet.bridges[0], "legacy", ann).request("tasks/get", { taskId: "x" })).text);
    await Promise.all(fleet.bridges.map(stopNow));
    const logs = JSON.stringify(fleet.bridges.map((bridge) => bridge.logs));
    assert.match(logs, /"level":"debug"/);
    assert.match(logs, /starting with \*\*\*/);

    const secrets = [...Object.values(credentials), btoa(`user:${credentials.userinfo}`)];
    const found = (text, wanted) => wanted.filter((each) => text.includes(each));
    assert.deepEqual(found(sent.join("\n"), secrets), []);
    for (const [place, text] of Object.entries({ logs, errors: errors.join("\n"), stored, written })) {
      assert.deepEqual(found(text, [...secrets, ...handles, PAYLOAD]), [], place);
    }
  });
});
