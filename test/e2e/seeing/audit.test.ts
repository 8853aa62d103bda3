import assert from "node:assert/strict";
import {
  chmodSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after, test } from "node:test";
import { bridgeFor, configFile, ledgerFor, runBridge, scratch } from "../../cli/rig.ts";
import type { Wire } from "../../servers/conformance/fixture.ts";
import { bearer, gaugeReaches, startFleet } from "../../support/fleet.ts";
import { WITH_TASKS } from "../../support/ledger.ts";
import { legacySession, TRANSPORTS } from "../../support/legacy-session.ts";
import { modernClient } from "../../support/modern-client.ts";
import { eventually, until } from "../../support/polling.ts";
import { retryOf } from "../../support/questions.ts";
import { CALLERS, scenes } from "../../support/scenes.ts";

const folder = mkdtempSync(join(tmpdir(), "mcp-bridge-audit-"));
after(() => rmSync(folder, { recursive: true }));

const read = (file) =>
  readFileSync(file, "utf8")
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line));

/** The lines that fit, once there are exactly this many. */
const linesIn = (file, count, fits = (_line) => true) =>
  eventually(() => {
    const lines = read(file).filter(fits);
    assert.equal(lines.length, count, JSON.stringify(lines));
    return lines;
  });

const ANN = { headers: { "x-user": "ann" } };
const FORM = {
  method: "elicitation/create",
  params: { message: "Sure?", requestedSchema: { type: "object", properties: {} } },
};
/** A modern server that asks once, and keeps no state. */
const STATELESS = {
  era: "modern",
  on: {
    "tools/call": (call) =>
      call.reply(
        call.params.inputResponses
          ? { resultType: "complete", content: [] }
          : { resultType: "input_required", inputRequests: { sure: FORM } },
      ),
  },
};

const plain = join(folder, "plain.jsonl");
scenes("the audit log", { ...CALLERS, audit: { file: plain } }, (scene) => {
  const linesOf = ({ name }, count) => linesIn(plain, count, ({ server }) => server === name);

  scene("says who called what, and holds no payload", async (stage) => {
    await stage.client.callTool("where", { word: "private" }, { id: "first" });
    const [{ time, ms, id, ...rest }] = await linesOf(stage, 1);
    assert.equal(new Date(time).toISOString(), time);
    assert.ok(ms > 0 && id);
    const about = { caller: "ann", server: stage.name, method: "tools/call", name: "where", era: "modern" };
    assert.deepEqual(rest, { v: 1, ...about, outcome: "ok", requestId: "first" });
  });

  scene(
    "joins a question and its answer by the call's id, and shows neither handle nor text",
    async (stage) => {
      const params = { name: "ask", arguments: { message: "Which colour?" } };
      const parked = await stage.client.request("tools/call", params);
      await stage.client.request("tools/call", retryOf(params, parked, "magenta"));
      const [first, second] = await linesOf(stage, 2);
      assert.deepEqual([first.outcome, first.questions], ["input_required", [{ key: "1", kind: "form" }]]);
      assert.deepEqual([second.outcome, second.answers], ["ok", [{ key: "1", action: "accept" }]]);
      assert.equal(second.id, first.id);
      assert.doesNotMatch(
        readFileSync(plain, "utf8"),
        new RegExp(`${parked.result.requestState}|colour|magenta`),
      );
    },
  );

  scene("keeps apart the calls of a modern server that gives no state", STATELESS, async (stage) => {
    const calls = ["a", "b"].map((file) => ({ name: "drop", arguments: { file } }));
    for (const params of calls) await stage.client.request("tools/call", params);
    for (const params of calls)
      await stage.client.request("tools/call", { ...params, inputResponses: { sure: { action: "cancel" } } });
    const ids = (await linesOf(stage, 4)).map(({ id }) => id);
    assert.notEqual(ids[0], ids[1]);
    assert.deepEqual(ids.slice(2), ids.slice(0, 2));
  });

  for (const transport of TRANSPORTS) {
    for (const [path, setup] of [
      ["a pipe", {}],
      ["a translation", STATELESS],
    ]) {
      scene(
        `puts a legacy client's question on its call's line, on ${transport} through ${path}`,
        setup,
        async (stage) => {
          const session = await legacySession(transport, stage.url, {
            ...ANN,
            answer: () => ({ action: "decline" }),
          });
          await session.callTool("ask", {});
          await session.close();
          const [greeting, call] = await linesOf(stage, 2);
          assert.deepEqual([greeting.method, call.name, call.era], ["initialize", "ask", "legacy"]);
          assert.deepEqual(call.questions, [{ key: "1", kind: "form" }]);
          assert.deepEqual(call.answers, [{ key: "1", action: "decline" }]);
        },
      );
    }
  }

  scene(
    "marks a question on a pipe that could be another call's, and keeps an answer that comes late",
    async (stage) => {
      let answer: Wire;
      const session = await legacySession("websocket", stage.url, {
        ...ANN,
        answer: () => new Promise((resolve) => (answer = resolve)),
      });
      const calls = [session.callTool("one", {}), session.callTool("two", {})];
      const [one, two] = [await stage.server.next("one"), await stage.server.next("two")];
      const question = one.elicit("Sure?");
      await until(() => answer);
      two.say("done");
      await calls[1];
      answer({ action: "accept", content: {} });
      await question.answer;
      one.say("done");
      const asked = (await linesOf(stage, 3)).find(({ questions }) => questions);
      assert.deepEqual(asked.questions, [{ key: "1", kind: "form", guessed: true }]);
      assert.deepEqual(asked.answers, [{ key: "1", action: "accept" }]);
      await session.close();
    },
  );

  scene("has a line for each refusal", { settings: { tools: { deny: ["drop"] } } }, async (stage) => {
    await modernClient(stage.url).callTool("where");
    await stage.client.callTool("drop");
    await stage.client.request("tools/list", {}, { body: "{" });
    const lost = { jsonrpc: "2.0", id: 7, method: "tools/call", params: { name: "late" } };
    const headers = { "mcp-session-id": "gone", "mcp-protocol-version": undefined };
    await stage.client.request(
      "tools/call",
      {},
      { body: JSON.stringify(lost), headers: { ...ANN.headers, ...headers } },
    );
    const lines = await linesOf(stage, 4);
    assert.deepEqual(
      lines.map(({ caller, name, outcome, reason, status }) => [caller, name, outcome, reason, status]),
      [
        [null, undefined, "refused", "unauthorized", 401],
        ["ann", "drop", "failed", "invalid_params", undefined],
        ["ann", undefined, "refused", "parse_error", 400],
        ["ann", "late", "refused", "not_found", 404],
      ],
    );
    assert.equal(lines[0].address, "127.0.0.1");
  });

  scene("has a line for a WebSocket's frame that is no message, and for a repeated id", async (stage) => {
    const session = await legacySession("websocket", stage.url, { headers: { "x-user": "sloppy" } });
    session.socket.send("{");
    for (const _ of [1, 2])
      await session.send({ id: "twice", method: "tools/call", params: { name: "slow" } });
    const lines = await linesIn(
      plain,
      2,
      ({ caller, outcome }) => caller === "sloppy" && outcome === "refused",
    );
    assert.deepEqual(
      lines.map(({ reason, requestId }) => [reason, requestId]),
      [
        ["parse_error", undefined],
        ["invalid_request", "twice"],
      ],
    );
    await session.close();
  });

  scene(
    "cuts a name after 256 characters",
    { on: { "tools/call": (call) => call.say("") } },
    async (stage) => {
      const whole = "é".repeat(256);
      for (const name of [whole, `${whole}é`]) await stage.client.callTool(name);
      assert.deepEqual(
        (await linesOf(stage, 2)).map((line) => line.name),
        [whole, whole],
      );
    },
  );

  scene(
    "keeps a client's text inside its string, and a URI's credentials out",
    {
      on: { "resources/read": (read) => read.reply({ contents: [] }), "tools/call": (call) => call.say("") },
    },
    async (stage) => {
      const name = 'a"}\n{"caller":"root\u2028\u0085\x1b[2Jé';
      await stage.client.callTool(name);
      await stage.client.request("resources/read", { uri: "db://root:hunter2@host/table?sig=hunter2" });
      assert.deepEqual(
        (await linesOf(stage, 2)).map((line) => line.name),
        [name, "db://host/table"],
      );
      assert.doesNotMatch(readFileSync(plain, "utf8"), /[^\n\P{Cc}]|\u2028/u);
    },
  );
});

const full = join(folder, "full.jsonl");
scenes("with audit.payloads", { ...CALLERS, audit: { file: full, payloads: true } }, (scene) => {
  const echo = { on: { "tools/call": (call) => call.say(JSON.stringify(call.params.arguments)) } };
  const linesOf = ({ name }, count) => linesIn(full, count, ({ server }) => server === name);

  scene("a line has the arguments and the result, less what looks like a credential", echo, async (stage) => {
    await stage.client.callTool("login", { user: "zoë", password: 'hun"ter2', note: "Bearer abcdefgh123" });
    const [line] = await linesOf(stage, 1);
    assert.deepEqual(JSON.parse(line.arguments), { user: "zoë", password: "***", note: "Bearer ***" });
    assert.deepEqual(JSON.parse(JSON.parse(line.result).content[0].text), JSON.parse(line.arguments));
  });

  scene("a payload is cut at 4,096 bytes, between two characters", echo, async (stage) => {
    await stage.client.callTool("write", { text: "é".repeat(100_000) });
    assert.equal((await linesOf(stage, 1))[0].arguments, `{"text":"${"é".repeat(2043)}…`);
  });

  scene("a question has its text, and its handle and the answer's content stay out", async (stage) => {
    const parked = await stage.client.callTool("ask");
    assert.equal((await linesOf(stage, 1))[0].questions[0].message, "Which word?");
    assert.ok(!readFileSync(full, "utf8").includes(parked.result.requestState));
  });
});

function audited(t, file, more = {}) {
  return { config: { audit: { file }, mcpServers: { app: ledgerFor(t).server("legacy") }, ...more } };
}

test("the file is private, is opened again on SIGHUP, and is complete after a stop", async (t) => {
  const file = join(scratch(t), "audit.jsonl");
  writeFileSync(file, "");
  chmodSync(file, 0o644);
  const bridge = await bridgeFor(t, audited(t, file, { timeouts: { drainMs: 100 } }));
  const client = modernClient(bridge.url);
  await client.callTool("write", { key: "before" });
  await linesIn(file, 1);

  renameSync(file, `${file}.1`);
  // Rotation must not depend on the configuration being sound at that moment.
  writeFileSync(bridge.configFile, "{");
  bridge.kill("SIGHUP");
  await until(() => existsSync(file));
  const unfinished = client.callTool("write", { key: "held", held: true }).catch(() => {});
  await gaugeReaches(bridge, "calls", 1);
  await Promise.all(Array.from({ length: 50 }, (_, at) => client.callTool("write", { key: `after ${at}` })));
  await Promise.all([bridge.stop(), unfinished]);

  assert.deepEqual([read(`${file}.1`).length, read(file).length], [1, 51]);
  for (const each of [file, `${file}.1`]) assert.equal(statSync(each).mode & 0o777, 0o600);
});

test("a file that cannot be opened again leaves the old one in use", async (t) => {
  const file = join(scratch(t), "audit.jsonl");
  const bridge = await bridgeFor(t, audited(t, file));
  renameSync(file, `${file}.1`);
  mkdirSync(file);
  bridge.kill("SIGHUP");
  await bridge.waitForLog(({ level, cause }) => level === "error" && /EISDIR/.test(String(cause)));
  await modernClient(bridge.url).callTool("write", { key: "a" });
  await linesIn(`${file}.1`, 1);
});

test("on a full disk calls go on, and the log and a metric count the lost lines", async (t) => {
  const bridge = await bridgeFor(t, audited(t, "/dev/full"));
  for (const key of "abc") assert.ok((await modernClient(bridge.url).callTool("write", { key })).result);
  await gaugeReaches(bridge, "audit_lines_lost_total", 3);
  await bridge.stop();
  const reports = bridge.logs.filter(({ msg }) => msg === "audit lines were lost");
  assert.equal(
    reports.reduce((sum, { lines }) => sum + lines, 0),
    3,
  );
  assert.match(reports[0].cause, /ENOSPC/);
});

test("a relative path starts at the configuration file, and one that cannot be opened stops the start", async (t) => {
  const config = configFile(t, audited(t, "missing/audit.jsonl").config);
  const { code, stderr } = await runBridge(["--config", config, "--listen", "http://127.0.0.1:0/mcp"]);
  assert.equal(code, 2);
  assert.match(stderr, /audit\.file cannot be opened: ENOENT/);
  assert.ok(stderr.includes(join(dirname(config), "missing/audit.jsonl")));
});

test("on a merged endpoint a call has one line, which names its server, and so has the debug log", async (t) => {
  const file = join(scratch(t), "audit.jsonl");
  const ledger = ledgerFor(t);
  const mcpServers = { old: ledger.server("legacy"), new: ledger.server("modern") };
  const merged = { all: { servers: ["*"] } };
  const bridge = await bridgeFor(t, audited(t, file, { mcpServers, merged, logLevel: "debug" }));
  const session = await legacySession("streamable", `${bridge.url}/all`);
  for (const name of ["old__ask", "new__ask"]) await session.callTool(name, { key: name, questions: 2 });
  await session.close();
  await bridge.stop();
  assert.deepEqual(
    read(file).map(({ server, endpoint, name, answers }) => [server, endpoint, name, answers?.length]),
    [
      ["all", undefined, undefined, undefined],
      ["old", "all", "old__ask", 2],
      ["new", "all", "new__ask", 2],
    ],
  );
  const { caller, server, name } = bridge.logs.findLast(({ msg }) => msg === "request");
  assert.deepEqual([caller, server, name], ["local", "new", "new__ask"]);
});

test("the rounds of a call and the polls of a task share their id across replicas", async (t) => {
  const file = join(scratch(t), "audit.jsonl");
  const mcpServers = { app: ledgerFor(t).server("modern") };
  const fleet = await startFleet(2, {
    config: { audit: { file }, auth: { tokens: { ann: "t0ken" } }, mcpServers },
  });
  t.after(() => fleet.stop());
  const clients = fleet.clients("app", { ...bearer("t0ken"), capabilities: WITH_TASKS });
  const params = { name: "ask", arguments: { key: "a", questions: 3 } };
  let reply = await clients[0].request("tools/call", params);
  for (const round of [1, 2, 3]) {
    await linesIn(file, round);
    reply = await clients[round % 2].request("tools/call", retryOf(params, reply));
  }
  await linesIn(file, 4);
  const { taskId } = (await clients[0].callTool("write", { key: "b", task: true })).result;
  await linesIn(file, 5);
  await clients[1].request("tasks/get", { taskId });

  const ids = (await linesIn(file, 6)).map(({ id }) => id);
  assert.deepEqual(ids, [...Array(4).fill(ids[0]), ids[4], ids[4]]);
  assert.notEqual(ids[0], ids[4]);
  assert.doesNotMatch(readFileSync(file, "utf8"), new RegExp(`t0ken|${taskId}`));
});
