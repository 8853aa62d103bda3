// `mcp-bridge tools` and `mcp-bridge call` as a script runs them, with no terminal.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import {
  bridgeFor,
  configFile,
  EVERYTHING,
  holdPort,
  launch,
  ledgerFor,
  MISSING,
  ROOT,
  run,
  runBridge,
  scratch,
} from "../../cli/rig.ts";
import { serveOnHttp } from "../../servers/puppet/http.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { AGREEING_BROWSER, startAuthorizationServer } from "../../support/authorization-server.ts";
import { MAIN } from "../../support/bridge.ts";
import { startProtectedServer } from "../../support/protected-server.ts";

const BOTH_ERAS = { command: process.execPath, args: [join(ROOT, "test/servers/both-eras.mjs")] };
const of = ({ command, args }) => ["--", command, ...args];
const call = (server, ...words) => runBridge(["call", ...words, ...of(server)]);
const reportIn = ({ stdout, stderr }) => JSON.parse(stdout || assert.fail(stderr)).structuredContent;

/** A remote server with the one tool `run`, and the options that lead to it. */
async function puppetFor(t, script = {}) {
  const puppet = new Puppet({ tools: [{ name: "run" }], ...script });
  const remote = await serveOnHttp(puppet);
  t.after(() => remote.stop());
  return { puppet, options: ["--upstream", remote.settings.url] };
}

test("tools shows how to call each tool, and --json gives the definitions", async () => {
  const { code, stdout, stderr } = await runBridge(["tools", ...of(EVERYTHING)]);
  assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
  assert.match(stdout, /^get-sum a=<number> b=<number>\n {4}Returns the sum/m);
  assert.match(stdout, /^trigger-elicitation-request$/m);
  const { tools } = JSON.parse((await runBridge(["tools", "--json", ...of(EVERYTHING)])).stdout);
  assert.deepEqual(tools.find(({ name }) => name === "get-sum").inputSchema.required, ["a", "b"]);
});

test("call types its arguments, opens no port, and obeys the file's policy", async (t) => {
  const { port, release } = await holdPort();
  t.after(release);
  const taken = `http://127.0.0.1:${port}`;
  const mcpServers = { one: { ...EVERYTHING, tools: { deny: ["echo"] } } };
  const options = ["--config", configFile(t, { listen: `${taken}/mcp`, adminListen: taken, mcpServers })];
  assert.deepEqual(await runBridge(["call", "get-sum", "a=2", "--args", '{"a":9,"b":3}', ...options]), {
    code: 0,
    stdout: "The sum of 2 and 3 is 5.\n",
    stderr: "",
  });
  assert.match((await runBridge(["call", "echo", "message=hi", ...options])).stderr, /no tool "echo"/);
});

test("a slip is named with a suggestion, and nothing runs", async (t) => {
  const inputSchema = { type: "object", properties: { path: { type: "string" } }, required: ["path"] };
  const { puppet, options } = await puppetFor(t, { tools: [{ name: "erase", inputSchema }] });
  for (const [words, code, said] of [
    [["earse"], 1, /There is no tool "earse"\. Did you mean "erase"\?/],
    [["erase"], 1, /The tool needs "path"\.\nUsage: mcp-bridge call erase path=<string>/],
    [["erase", "path"], 2, /Argument 1 must be key=value/],
    [["erase", "--args", "{path}"], 2, /--args must be a JSON object/],
  ]) {
    const outcome = await runBridge(["call", ...words, ...options]);
    assert.match(outcome.stderr, said);
    assert.deepEqual([outcome.code, outcome.stdout], [code, ""]);
  }
  assert.deepEqual(puppet.seen("tools/call"), []);
});

test("--json prints the result's own bytes, and an error or isError exits with 1", async (t) => {
  const { puppet, options } = await puppetFor(t);
  const outcomeOf = async (reply, ...flags) => {
    const running = runBridge(["call", "run", ...flags, ...options]);
    reply(await puppet.next("run"));
    return running;
  };
  const raw = '{"structuredContent":{"z":9007199254740993,"a":1.10,"é":1},"content":[],"isError":true}';
  assert.deepEqual(await outcomeOf((run) => run.replyRaw(raw), "--json"), {
    code: 1,
    stdout: `${raw}\n`,
    stderr: "",
  });
  const isError = (run) => run.reply({ content: [{ type: "text", text: "No such file" }], isError: true });
  assert.deepEqual(await outcomeOf(isError), { code: 1, stdout: "", stderr: "No such file\n" });
  assert.deepEqual(await outcomeOf((run) => run.fail(-32000, "Broken")), {
    code: 1,
    stdout: "",
    stderr: "mcp-bridge: Broken (error -32000)\n",
  });
  const missing = await runBridge(["call", "run", "--", MISSING.command]);
  assert.equal(missing.code, 1);
  assert.match(missing.stderr, /^mcp-bridge: .* was not found/m);
});

test("no control character of a server's is printed", async (t) => {
  const evil = "a\x1b[2J\x9b\x07\rb";
  const tools = [
    { name: "run", description: evil, inputSchema: { type: "object", properties: { [evil]: {} } } },
  ];
  const on = {
    "tools/call"(run) {
      run.notify("progress", {
        progressToken: run.params._meta.progressToken,
        progress: 1,
        total: 2,
        message: evil,
      });
      run.notify("message", { level: "warning", data: evil });
      run.elicit(evil).answer.then(() => run.say(`${evil}\n\tnext`));
    },
  };
  const { options } = await puppetFor(t, { tools, on });
  const answered = ["call", "run", "--answer", "{}"];
  const [listed, text, json] = await Promise.all(
    [["tools"], answered, [...answered, "--json"]].map((words) => runBridge([...words, ...options])),
  );
  for (const { stdout, stderr } of [listed, text, json])
    assert.doesNotMatch(stdout + stderr, /[^\P{Cc}\n\t]/u);
  const shown = "a\\x1b[2J\\x9b\\x07\\x0db";
  assert.equal(text.stdout, `${shown}\n\tnext\n`);
  assert.equal(text.stderr, `1/2 ${shown}\nwarning: ${shown}\nThe server of run asks: ${shown}\n`);
  assert.equal(JSON.parse(json.stdout).content[0].text, `${evil}\n\tnext`);
});

for (const era of ["legacy", "modern"] as const) {
  test(`each --answer goes to one question of a ${era} server, and with none left the call fails`, async (t) => {
    const ledger = ledgerFor(t);
    const words = ["ask", "questions=2", "--json", "--answer", '{"text":"one"}'];
    const second = '{"action":"accept","content":{"text":"two"}}';
    const answered = await call(ledger.server(era), ...words, "key=a", "--answer", second);
    assert.deepEqual(reportIn(answered).answers, ["one", "two"]);

    const { code, stdout, stderr } = await call(ledger.server(era), ...words, "key=b");
    assert.deepEqual([code, stdout], [1, ""]);
    assert.match(stderr, /asks: b 2\?\n {2}text {2}string\nmcp-bridge: There is no terminal to ask on/);
    assert.deepEqual(ledger.alive(), []);
  });

  test(`Ctrl-C cancels the call on a ${era} server`, async (t) => {
    const ledger = ledgerFor(t);
    const running = launch(t, process.execPath, [
      MAIN,
      "call",
      "write",
      "key=a",
      "held=true",
      ...of(ledger.server(era)),
    ]);
    await ledger.saw("began", "a");
    running.child.kill("SIGINT");
    assert.equal(await running.exited, 130);
    assert.equal(ledger.entries("cancelled", "a").length, 1);
  });
}

test("a server of both eras asks before it drops, even with no terminal", async () => {
  const unanswered = await call(BOTH_ERAS, "drop");
  assert.deepEqual([unanswered.code, unanswered.stdout], [1, ""]);
  assert.match(unanswered.stderr, /asks: Drop it\?/);
  assert.equal((await call(BOTH_ERAS, "drop", "--answer", '{"action":"decline"}')).stdout, "kept\n");
  assert.equal((await call(BOTH_ERAS, "drop", "--answer", "{}")).stdout, "dropped\n");
});

test("an --answer that does not fit is not sent, and the server hears cancel", async (t) => {
  const { puppet, options } = await puppetFor(t);
  const running = runBridge(["call", "run", "--answer", '{"wrod":"x"}', ...options]);
  const { answer } = (await puppet.next("run")).elicit("Which word?");
  assert.deepEqual((await answer).result, { action: "cancel" });
  assert.match((await running).stderr, /no field "wrod"\. Did you mean "word"\?/);
});

test("a call that is turned away until a page is visited runs again, and only a web page is offered", async (t) => {
  const { puppet, options } = await puppetFor(t);
  const turnAway = async (url) =>
    (await puppet.next("run")).fail(-32042, "Sign in", {
      elicitations: [{ mode: "url", elicitationId: "1", url, message: "Sign in" }],
    });
  const visited = runBridge(["call", "run", "--answer", "{}", ...options]);
  await turnAway("http://127.0.0.1/login");
  (await puppet.next("run")).say("in");
  assert.deepEqual(await visited, {
    code: 0,
    stdout: "in\n",
    stderr: "The server of run asks: Sign in\n  http://127.0.0.1/login\n",
  });

  const refused = runBridge(["call", "run", "--answer", "{}", ...options]);
  await turnAway("file:///notes.txt");
  assert.match((await refused).stderr, /which is no web page/);
});

test("a task is followed to its end in either era, with its status and its question", async (t) => {
  const words = [
    "simulate-research-query",
    "topic=owls",
    "ambiguous=true",
    "--answer",
    '{"interpretation":"historical"}',
  ];
  const [legacy, modern] = await Promise.all([
    call(EVERYTHING, ...words),
    call(ledgerFor(t).server("modern"), "write", "key=a", "task=true", "--json"),
  ]);
  assert.match(legacy.stdout, /Research Report: owls \(historical\)/, legacy.stderr);
  assert.match(legacy.stderr, /Gathering sources/);
  assert.equal(reportIn(modern).key, "a");
  assert.doesNotMatch(modern.stdout, /related-task/);
});

test("Ctrl-C cancels a remote server's task", async (t) => {
  const capabilities = { tools: {}, tasks: { cancel: {}, requests: { tools: { call: {} } } } };
  const on = { "tasks/cancel": (cancel) => cancel.reply({ taskId: "t", status: "cancelled" }) };
  const { puppet, options } = await puppetFor(t, {
    capabilities,
    on,
    tools: [{ name: "run", execution: { taskSupport: "required" } }],
  });
  const running = launch(t, process.execPath, [MAIN, "call", "run", ...options]);
  (await puppet.next("run")).reply({ task: { taskId: "t", status: "working" } });
  await puppet.next("tasks/result");
  running.child.kill("SIGINT");
  assert.equal(await running.exited, 130);
  assert.equal(puppet.seen("tasks/cancel").length, 1);
});

test("a modern server gets the roots that are set, and is told that there is no model", async (t) => {
  const asking = (method) => (run) => {
    const { inputResponses } = run.params;
    if (inputResponses) return run.say(JSON.stringify(inputResponses.q));
    run.reply({ resultType: "input_required", inputRequests: { q: { method, params: {} } } });
  };
  const roots = await puppetFor(t, { era: "modern", on: { "tools/call": asking("roots/list") } });
  const rooted = await runBridge(["call", "run", "--roots", "file:///project", ...roots.options]);
  assert.equal(rooted.stdout, '{"roots":[{"uri":"file:///project"}]}\n', rooted.stderr);
  assert.match((await runBridge(["call", "run", ...roots.options])).stderr, /Give it roots with --roots/);

  const model = await puppetFor(t, { era: "modern", on: { "tools/call": asking("sampling/createMessage") } });
  assert.match((await runBridge(["call", "run", ...model.options])).stderr, /no model to sample/);
});

test("call reaches a running bridge as any remote server", async (t) => {
  const { url } = await bridgeFor(t, { config: { mcpServers: { a: ledgerFor(t).server("legacy") } } });
  assert.equal(reportIn(await runBridge(["call", "look", "key=a", "--json", "--upstream", url])).key, "a");
});

test("a server that wants a login gets one, alone at once and among several when asked to", async (t) => {
  const issuer = await startAuthorizationServer();
  const server = await startProtectedServer(issuer);
  t.after(() => [server.close(), issuer.close()]);
  const file = configFile(t, { mcpServers: { crm: { url: server.url }, other: MISSING } });
  const callerWith = (BROWSER) => {
    const env = { XDG_STATE_HOME: scratch(t), BROWSER };
    return (...words) => runBridge(["call", ...words, "--config", file], { env });
  };

  const alone = await callerWith(AGREEING_BROWSER)("whoami", "--server", "crm");
  assert.equal(alone.code, 0, alone.stderr);
  assert.match(alone.stderr, /Waiting for a login at http/);
  const headless = await callerWith("false")("whoami", "--server", "crm");
  assert.match(headless.stderr, /^mcp-bridge: .*mcp-bridge login/m);

  const merged = callerWith(AGREEING_BROWSER);
  assert.match((await merged("crm__whoami")).stderr, /To log in first, call "crm__connect"/);
  assert.equal((await merged("crm__connect")).code, 0);
  assert.equal((await merged("crm__whoami")).stdout, alone.stdout);
});

test("a large result is printed whole, and a reader that leaves early is no fault", async (t) => {
  const { command, args } = ledgerFor(t).server("legacy");
  const words = [process.execPath, MAIN, "call", "look", "key=a", "bytes=4000000", "--", command, ...args];
  const into = (reader) => run("sh", ["-c", `"$@" | ${reader}`, "sh", ...words]);
  assert.deepEqual(await into("wc -c"), { code: 0, stdout: "4000001\n", stderr: "" });
  assert.deepEqual(await into("true"), { code: 0, stdout: "", stderr: "" });
});

test("with several servers, call starts only the tool's own", async (t) => {
  const [one, two] = [ledgerFor(t), ledgerFor(t)];
  const mcpServers = { one: one.server("legacy"), two: two.server("modern") };
  const options = [
    "--config",
    configFile(t, { mcpServers, merged: { dev: { servers: ["*"], search: true } } }),
  ];
  const asked = await runBridge([
    "call",
    "two__ask",
    "key=a",
    "questions=1",
    "--answer",
    '{"text":"hi"}',
    "--json",
    ...options,
  ]);
  assert.deepEqual(reportIn(asked).answers, ["hi"]);
  assert.equal(asked.stderr, 'The server "two" asks: a 1?\n');
  assert.deepEqual(one.entries("start"), []);

  assert.match((await runBridge(["call", "look", ...options])).stderr, /Did you mean "one__look"\?/);
  const found = await runBridge([
    "call",
    "search_tools",
    "query=erase",
    "--json",
    "--server",
    "dev",
    ...options,
  ]);
  assert.deepEqual(
    reportIn(found)
      .tools.map(({ name }) => name)
      .sort(),
    ["one__erase", "two__erase"],
  );
});

test("tools waits for a slow server, names a broken one, and shows no remembered list", async (t) => {
  const { puppet, options } = await puppetFor(t, { on: { initialize() {} } });
  const script = join(scratch(t), "server.mjs");
  writeFileSync(script, `await import(${JSON.stringify(BOTH_ERAS.args[0])});`);
  const mcpServers = { slow: { url: options[1] }, local: { command: process.execPath, args: [script] } };
  const words = ["tools", "--config", configFile(t, { mcpServers })];

  const first = launch(t, process.execPath, [MAIN, ...words]);
  await first.said(/Waiting for the servers/);
  // Longer than a merged list waits of its own accord.
  await sleep(4000);
  puppet.script.on = {};
  for (const initialize of puppet.seen("initialize")) puppet.routine(initialize);
  assert.equal(await first.exited, 0);
  assert.deepEqual(
    first.lines.filter((line) => line.includes("__")),
    ["slow__run", "local__where", "local__drop"],
  );

  writeFileSync(script, "process.exit(3);");
  const second = await runBridge(words);
  assert.deepEqual([second.code, second.stdout], [1, "slow__run\n"]);
  assert.match(second.stderr, /The list is incomplete\. The tools of "local" could not be listed/);
});
