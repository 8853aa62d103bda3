// Places where a library, or Node, does something else than one would expect of it.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect as connectTcp, createServer as createTcpServer } from "node:net";
import { pipeline } from "node:stream";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { createServer as createTlsServer } from "node:tls";
import { promisify } from "node:util";
import { pino } from "pino";
import { createTraces } from "../src/telemetry/traces.ts";
import { EventReader } from "../src/transport/http-client/event-reader.ts";
import { oauthRig } from "./auth/oauth/rig.ts";
import { command, join, recovered } from "./cluster/rig.ts";
import { save, server, top } from "./config/rig.ts";
import { MAIN } from "./support/bridge.ts";
import { startRedis } from "./support/redis.ts";
import { listen } from "./transport/rig.ts";

const run = promisify(execFile);

describe("eventsource-parser", () => {
  test("heartbeats that have no data do not add up to an event that is too long", () => {
    const seen = [];
    const reader = new EventReader(1024, {
      event: (data) => seen.push(data),
      oversized: () => seen.push("oversized"),
    });
    for (let beat = 0; beat < 157; beat++) reader.feed("event: ping\n\n");
    reader.feed('data: {"a":');
    reader.feed("1}\n\n");
    assert.deepEqual(seen, ['{"a":1}']);
  });
});

describe("the Redis client", () => {
  test("a rediss:// host's name is sent in the TLS handshake", async (t) => {
    const names = [];
    const front = createTlsServer({
      SNICallback(name, done) {
        names.push(name);
        done(new Error("No certificate"));
      },
    });
    const host = (await listen(t, front)).replace("127.0.0.1", "localhost");
    const handshake = once(front, "tlsClientError");
    await join(t, `rediss://${host}`);
    await handshake;
    assert.equal(names[0], "localhost");
  });

  test("after a failover that leaves the old primary a replica, the new primary is found", async (t) => {
    const [old, next] = await Promise.all([startRedis(), startRedis()]);
    t.after(() => Promise.all([old.stop(), next.stop()]));
    // Like a name in DNS, it decides only where new connections go.
    let primary = old;
    const front = createTcpServer((socket) =>
      pipeline(socket, connectTcp(primary.port, "127.0.0.1"), socket, () => {}),
    );
    const replica = await join(t, `redis://${await listen(t, front)}`);
    await recovered(replica);

    primary = next;
    await command(old, "REPLICAOF", "127.0.0.1", String(next.port));
    const write = () => replica.records.put("key", "value", 60_000);
    const deadline = performance.now() + 15_000;
    while ((await write().catch((error) => error)) && performance.now() < deadline) await sleep(100);
    await write();
  });
});

describe("the SDK's OAuth client", () => {
  for (const [status, error] of [
    [503, "Service Unavailable"],
    [429, "rate_limit_exceeded"],
  ] as const) {
    test(`HTTP ${status} from the token endpoint costs no login, whatever its JSON says`, async (t) => {
      const { issuer, bridge, logIn } = await oauthRig(t);
      await logIn();
      issuer.expireAccessTokens();
      issuer.behaviour.intercept = (path) =>
        path === "/token" ? Response.json({ error }, { status }) : undefined;
      await assert.rejects(bridge().call());
      issuer.behaviour.intercept = () => undefined;
      assert.equal(await bridge().call(), 200);
    });
  }
});

describe("dotenv", () => {
  for (const [what, text, env] of [
    ["a line of spaces", "A=1\n  \nB=2\n", { A: "1", B: "2" }],
    ["an indented comment", "A=1\n  # the key\nB=2\n", { A: "1", B: "2" }],
    ["a tab before a name", "A=1\n\tB=2\n", { A: "1", B: "2" }],
    ["a last comment without a line break", "A=1\n# B=2", { A: "1" }],
    ["a Windows path in quotes", 'A="C:\\repos\\𐀀"\n', { A: "C:\\repos\\𐀀" }],
    ["a space after an empty value", "A= \nB=2\n", { A: "", B: "2" }],
  ] as const) {
    test(`an envFile with ${what} gives the variables that it names`, () => {
      assert.deepEqual(server({ command: "x", envFile: save(text, "env") }).target.env, env);
    });
  }
});

describe("valibot", () => {
  test("a name that it would drop is refused, so that a lone token cannot vanish", () => {
    for (const name of ["prototype", "constructor", "__proto__"]) {
      assert.throws(
        () => top({ auth: { tokens: { [name]: "secret" } } }),
        /auth.tokens must not hold the names/,
      );
    }
  });
});

describe("commander", () => {
  const bridge = (...args) => run(process.execPath, [MAIN, ...args]).catch((failure) => failure);

  test("a repeated flag counts on both sides of a subcommand", async () => {
    const file = save("", "seen");
    const note = `fs.writeFileSync(${JSON.stringify(file)}, [process.env.A, process.env.B].join())`;
    await bridge("--env", "A=1", "doctor", "--env", "B=2", "--", process.execPath, "-e", note);
    assert.equal(readFileSync(file, "utf8"), "1,2");
  });

  test("the value of a misspelt flag is not printed", async () => {
    const { stderr } = await bridge("--headers=Authorization: Bearer hunter2");
    assert.match(stderr, /unknown option/);
    assert.doesNotMatch(stderr, /hunter2/);
  });
});

describe("OpenTelemetry", () => {
  test("a collector's address that is no URL is reported", async (t) => {
    const logs = [];
    process.env.OTEL_EXPORTER_OTLP_ENDPOINT = "127.0.0.1:1";
    t.after(() => delete process.env.OTEL_EXPORTER_OTLP_ENDPOINT);
    const traces = await createTraces([], process.env, pino({}, { write: (line) => logs.push(line) }));
    await traces.close();
    assert.match(logs.join(), /export URL/);
    assert.doesNotMatch(logs.join(), /127\.0\.0\.1:1/);
  });
});
