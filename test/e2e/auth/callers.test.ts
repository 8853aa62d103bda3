import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { json } from "node:stream/consumers";
import { after, before, describe, test } from "node:test";
import { WebSocket } from "ws";
import {
  type AuthorizationServer,
  serve,
  startAuthorizationServer,
} from "../../support/authorization-server.ts";
import { type Bridge, MAIN, startBridge } from "../../support/bridge.ts";
import { bearer, clientOf, stopNow } from "../../support/fleet.ts";
import { createLedger, park, reportOf } from "../../support/ledger.ts";
import { legacySession, TRANSPORTS } from "../../support/legacy-session.ts";
import { MODERN_META } from "../../support/modern-client.ts";

const AUDIENCE = "https://bridge.example/mcp";
const PAGE = "https://app.example";
const tokens = { ann: "token-of-ann", bob: "token-of-bob", backend: "token-of-backend" };
const named = (person) => ({ headers: { ...bearer(tokens.backend).headers, "x-person": person } });

describe("callers", { timeout: 240_000 }, () => {
  const ledger = createLedger();
  const headersSeen = [];
  let idp: AuthorizationServer;
  let remote: Awaited<ReturnType<typeof serve>>;
  let bridge: Bridge;

  before(async () => {
    idp = await startAuthorizationServer();
    remote = await serve(async (request, response) => {
      const { id } = await json(request);
      headersSeen.push(request.headers);
      const result = { resultType: "complete", content: [], tools: [], structuredContent: request.headers };
      response
        .setHeader("content-type", "application/json")
        .end(JSON.stringify({ jsonrpc: "2.0", id, result }));
    });
    const own = { env: { OWNER: "${caller}" }, args: ["/data/${caller}/db"] };
    const tools = { allow: ["w*", "look", "eras?"], deny: ["era*"] };
    const config = {
      auth: { tokens, jwt: { issuer: idp.issuer, audience: AUDIENCE }, callerHeader: "X-Person" },
      allowedOrigins: [PAGE],
      mcpServers: {
        legacy: ledger.server("legacy", own),
        modern: ledger.server("modern", own),
        "guarded-legacy": ledger.server("legacy", { tools }),
        "guarded-modern": ledger.server("modern", { tools }),
        remote: { url: remote.origin, era: "modern", headers: { "x-owner": "${caller}" } },
      },
    };
    bridge = await startBridge({ config });
  });
  after(async () => {
    await stopNow(bridge);
    for (const server of [idp, remote]) server.close();
    ledger.remove();
  });

  const jwt = async (claims) => bearer(await idp.sign({ aud: AUDIENCE, sub: "42", ...claims }));

  /** Each way to make one request. A legacy session that is refused has that refusal for its outcome. */
  const ways = {
    "modern HTTP": (server, options, method, params) =>
      clientOf(bridge, server, options).request(method, params),
    "a modern WebSocket": (server, options, method, params) =>
      inSession("websocket", server, options, method, { ...params, _meta: MODERN_META }),
    ...Object.fromEntries(TRANSPORTS.map((each) => [`legacy ${each}`, inSession.bind(undefined, each)])),
  };

  async function inSession(transport, server, options, method, params) {
    const session = await legacySession(transport, `${bridge.url}/${server}`, options);
    const outcome = session.greeting.result ? await session.request(method, params) : session.greeting;
    await session.close();
    return outcome;
  }

  for (const [way, request] of Object.entries(ways)) {
    const write = (server, options, key = "any") =>
      request(server, options, "tools/call", { name: "write", arguments: { key } });

    test(`a token, a JWT and a header each name the caller on ${way}`, async () => {
      const ownerOf = async (options) => reportOf(await write("modern", options)).owner;
      assert.equal(await ownerOf(bearer(tokens.ann)), "ann");
      assert.match(await ownerOf(await jwt()), /_42~[0-9a-f]{32}$/);
      assert.match(await ownerOf(named("carol")), /^backend_carol~/);
      assert.equal(reportOf(await write("legacy", bearer(tokens.bob))).owner, "bob");
    });

    test(`a missing or bad credential, or a foreign origin, runs nothing on ${way}`, async () => {
      const [head, , signature] = (await jwt()).headers.authorization.split(".");
      const [, otherClaims] = (await jwt({ sub: "root" })).headers.authorization.split(".");
      for (const options of [
        {},
        { headers: { "x-person": "carol" } },
        bearer(`${tokens.ann}x`),
        await jwt({ aud: "https://other.example" }),
        await jwt({ iss: "https://other.example" }),
        await jwt({ exp: 1 }),
        await jwt({ exp: undefined }),
        { headers: { authorization: [head, otherClaims, signature].join(".") } },
      ]) {
        assert.equal((await write("modern", options, "intruder")).status, 401, JSON.stringify(options));
      }
      const foreign = { headers: { ...bearer(tokens.ann).headers, origin: "https://other.example" } };
      assert.equal((await write("modern", foreign, "intruder")).status, 403);
      assert.deepEqual(ledger.entries("began", "intruder"), []);
    });

    for (const server of ["guarded-legacy", "guarded-modern"]) {
      test(`the tool policy of ${server} holds for lists and calls on ${way}`, async () => {
        const ann = bearer(tokens.ann);
        const { result } = await request(server, ann, "tools/list", {});
        assert.deepEqual(result.tools.map(({ name }) => name).sort(), ["look", "write"]);
        for (const name of ["erase", "ask", "absent"]) {
          const { error } = await request(server, ann, "tools/call", { name, arguments: { key: "denied" } });
          assert.deepEqual(error, { code: -32602, message: `Unknown tool: ${name}` });
        }
        reportOf(await write(server, ann));
        assert.deepEqual(ledger.entries("began", "denied"), []);
      });
    }
  }

  test("no spelling of a call gets a denied tool past the policy", async () => {
    const session = await legacySession("streamable", `${bridge.url}/guarded-legacy`, {
      ...bearer(tokens.ann),
      greeting: { protocolVersion: "2025-03-26" },
    });
    const call = (names, id = '"id":"x",', method = '"method":"tools/call"') =>
      `{"jsonrpc":"2.0",${id}${method},"params":{${names},"arguments":{"key":"sly"}}}`;
    for (const body of [
      call('"name":"\\u0065rase"'),
      call('"name":"write","name":"erase"'),
      call('"name":"erase","n\\u0061me":"write"'),
      call('"name":"write","Name":"erase"'),
      call('"name":["erase"]'),
      call('"name":"erase"', '"id":"x",', '"method":"tools\\/call"'),
      call('"name":"erase"', '"id":"x",', '"method":"ping","method":"tools/call"'),
      `[${call('"name":"erase"')}]`,
    ]) {
      const [reply] = [await json(await session.http("POST", body, { accept: "application/json" }))].flat();
      assert.ok(reply.error, body);
    }
    await session.close();
    assert.deepEqual(ledger.entries("began", "sly"), []);
  });

  test("a 401 leads to the resource's metadata, and that to the issuer", async () => {
    const { headers } = await clientOf(bridge, "legacy").request("tools/list");
    const [, url] = /resource_metadata="(.+?)"/.exec(headers["www-authenticate"]);
    const metadata = await (await fetch(url)).json();
    assert.deepEqual(
      [metadata.resource, metadata.authorization_servers],
      [`${bridge.url}/legacy`, [idp.issuer]],
    );
  });

  test("a refreshed JWT keeps its parked call and its session, and every request of a session needs one", async () => {
    const [old, fresh] = [await jwt({ jti: "old" }), await jwt({ jti: "fresh" })];
    const retry = await park(clientOf(bridge, "legacy", old), "refreshed");
    reportOf(await clientOf(bridge, "legacy", fresh).request("tools/call", retry));
    for (const transport of ["streamable", "sse"]) {
      const session = await legacySession(transport, `${bridge.url}/modern`, old);
      assert.deepEqual((await session.request("ping", {}, fresh)).result, {});
      assert.equal((await session.request("ping", {}, await jwt({ exp: 1 }))).status, 401);
      await session.close();
    }
  });

  test("a WebSocket ends once its JWT has expired", async () => {
    const { headers } = await jwt({ exp: Math.ceil(Date.now() / 1000) + 3 });
    const socket = new WebSocket(`${bridge.url}/modern`, "mcp", { headers });
    await once(socket, "open");
    assert.equal((await once(socket, "close"))[0], 1000);
  });

  test("a caller's name stays one plain word in arguments, variables and headers", async () => {
    const seen = new Set();
    const names = [
      "../../etc",
      "a b --evil",
      "$(id);`id`",
      "%2e%2e%2f",
      "a%0d%0aX-Evil: 1",
      "${caller}",
      "$&",
    ];
    for (const name of names) {
      const call = async (server) =>
        reportOf(await clientOf(bridge, server, named(name)).callTool("write", { key: "any" }));
      const { owner, words } = await call("legacy");
      assert.match(owner, /^\w[\w@]*~[0-9a-f]{32}$/);
      assert.deepEqual(words, [`/data/${owner}/db`]);
      assert.equal((await call("remote"))["x-owner"], owner);
      seen.add(owner);
    }
    assert.equal(seen.size, names.length);
  });

  for (const server of ["legacy", "modern"]) {
    test(`late progress of a cancelled call to a ${server} server reaches no other call`, async () => {
      const client = clientOf(bridge, server, {
        ...bearer(tokens.ann),
        capabilities: {},
        meta: { progressToken: 1 },
      });
      const [gone, other] = [`gone-${server}`, `other-${server}`];
      const cancelled = await client.open("tools/call", {
        name: "write",
        arguments: { key: gone, progress: 1, held: true, late: true },
      });
      const running = client.callTool("write", { key: other, held: true });
      await ledger.saw("began", other);
      cancelled.close();
      await ledger.saw("cancelled", gone);
      ledger.release(other);
      assert.deepEqual((await running).notifications, []);
    });
  }

  test("a client's credentials never go to a server", async () => {
    const headers = { ...named("carol").headers, cookie: "id=token-of-cookie" };
    reportOf(await clientOf(bridge, "remote", { headers }).callTool("write"));
    assert.doesNotMatch(JSON.stringify(headersSeen), /token-of|authorization|x-person/);
  });

  test("an allowed page gets through CORS, and can read a refusal", async () => {
    const wanted = "authorization, content-type, mcp-method, mcp-param-region";
    const preflight = (path, origin) =>
      fetch(new URL(path, bridge.url), {
        method: "OPTIONS",
        headers: {
          origin,
          "access-control-request-method": "POST",
          "access-control-request-headers": wanted,
        },
      });
    for (const path of ["/mcp/legacy", "/sse/legacy", "/.well-known/oauth-protected-resource/mcp/legacy"]) {
      const { status, headers } = await preflight(path, PAGE);
      assert.deepEqual(
        [status, headers.get("access-control-allow-origin"), headers.get("access-control-allow-headers")],
        [204, PAGE, wanted],
      );
      const refused = await preflight(path, `${PAGE}.evil.example`);
      assert.deepEqual([refused.status, refused.headers.get("access-control-allow-origin")], [403, null]);
    }
    const client = clientOf(bridge, "legacy", { headers: { origin: PAGE } });
    const stream = await client.listen({ resourceSubscriptions: ["test://a"] }, bearer(tokens.ann));
    stream.close();
    const responses = [
      await client.request("tools/list"),
      await client.request("tools/list", {}, bearer(tokens.ann)),
    ];
    assert.deepEqual(
      responses.map(({ status }) => status),
      [401, 200],
    );
    for (const { headers } of [...responses, stream]) {
      assert.equal(headers["access-control-allow-origin"], PAGE);
      assert.match(headers["access-control-expose-headers"], /mcp-session-id.*www-authenticate/);
    }
  });

  test("a foreign Host is refused on loopback, whatever the token", async () => {
    const headers = { ...bearer(tokens.ann).headers, host: "rebound.example" };
    assert.equal((await clientOf(bridge, "legacy", { headers }).request("tools/list")).status, 403);
  });
});

test("listening beyond loopback without authentication is refused before a server starts", (t) => {
  const ledger = createLedger();
  t.after(ledger.remove);
  const { command, args } = ledger.server("legacy");
  for (const host of ["0.0.0.0", "[::]"]) {
    const line = [MAIN, "--listen", `http://${host}:0/mcp`, "--", command, ...args];
    const { status, stderr } = spawnSync(process.execPath, line, { encoding: "utf8", timeout: 60_000 });
    assert.equal(status, 2);
    assert.match(stderr, /beyond loopback.*--allow-anonymous/);
  }
  assert.deepEqual(ledger.entries("start"), []);
});
