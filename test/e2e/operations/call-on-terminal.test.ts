// `mcp-bridge call` with a person at a real pseudo-terminal.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { ledgerFor, scratch } from "../../cli/rig.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { MAIN } from "../../support/bridge.ts";
import { eventually } from "../../support/polling.ts";
import { Key, onTerminal } from "../../support/terminal.ts";

function callOn(t, server, words, { env = {}, redirect = "" } = {}) {
  const args = [MAIN, "call", ...words, "--", server.command, ...server.args];
  return onTerminal(t, { command: process.execPath, args, env: { ...process.env, ...env } }, redirect);
}

/** Calls a puppet's tool, and gives the terminal and the request that the puppet got. */
async function callPuppet(t, options?) {
  const puppet = new Puppet({ tools: [{ name: "run" }] });
  const server = await serveOnStdio(puppet);
  const terminal = callOn(t, server.settings, ["run"], options);
  t.after(() => server.stop());
  return { puppet, terminal, run: await puppet.next("run") };
}

for (const era of ["legacy", "modern"] as const) {
  test(`a person answers a ${era} server's two questions, and stdout has only the result`, async (t) => {
    const file = join(scratch(t), "result.json");
    const words = ["ask", "key=name", "questions=2", "together=2", "--json"];
    const terminal = callOn(t, ledgerFor(t).server(era), words, { redirect: `> ${file}` });
    for (const [number, name] of [
      [1, "Ada"],
      [2, "Zoë"],
    ]) {
      await terminal.shows(`asks: name ${number}?`);
      await terminal.answer("Answer it?");
      await terminal.answer("text (optional)", name);
      await terminal.answer("Send these answers?");
    }
    assert.equal(await terminal.exited, 0);
    assert.deepEqual(JSON.parse(readFileSync(file, "utf8")).structuredContent.answers, ["Ada", "Zoë"]);
  });
}

test("a form takes each kind of field, checks it, and can be changed before it is sent", async (t) => {
  const { terminal, run } = await callPuppet(t);
  const properties = {
    name: { type: "string", title: "Name\x1b[2J", default: "Ada" },
    age: { type: "integer", title: "Age", minimum: 1 },
    agree: { type: "boolean", title: "Agree" },
    colour: {
      type: "string",
      title: "Colour",
      oneOf: [
        { const: "r", title: "Red" },
        { const: "g", title: "Green" },
      ],
      default: "g",
    },
    pets: { type: "array", title: "Pets", items: { enum: ["cat", "dog"] } },
    toys: { type: "array", title: "Toys", items: { enum: ["ball"] }, default: ["ball"] },
    note: { type: "string", title: "Note" },
    motto: { type: "string", title: "Motto", default: "two\nlines" },
  };
  const requestedSchema = { type: "object", properties, required: ["age", "agree"] };
  const question = run.request("elicitation/create", { message: "Who?", requestedSchema });
  await terminal.answer("Answer it?");
  await terminal.answer("Name\\x1b[2J");
  await terminal.answer("Age", "0");
  await terminal.answer("It must be at least 1", "\x7f36");
  await terminal.answer("Agree", Key.down);
  await terminal.answer("Colour");
  await terminal.answer("Pets", `${Key.down} `);
  await terminal.answer("Toys", " ");
  await terminal.answer("Note");
  await terminal.answer("Motto");
  await terminal.answer("Send these answers?", Key.down);
  await terminal.answer("Name", "Grace");
  for (const prompt of ["Age", "Agree", "Colour", "Pets", "Toys", "Note", "Motto", "Send these answers?"])
    await terminal.answer(prompt);

  const content = {
    name: "Grace",
    age: 36,
    agree: true,
    colour: "g",
    pets: ["dog"],
    toys: [],
    motto: "two\nlines",
  };
  assert.deepEqual((await question.answer).result, { action: "accept", content });
  run.say("Thank you");
  await terminal.shows("Thank you");
  assert.equal(await terminal.exited, 0);
  assert.ok(!terminal.output().includes("\x1b[2J"));
});

test("Enter alone confirms nothing, and a page opens only with consent", async (t) => {
  const opened = join(scratch(t), "opened");
  const { terminal, run } = await callPuppet(t, { env: { BROWSER: `sh -c 'echo "$0" > ${opened}'` } });
  const confirmation = run.request("elicitation/create", {
    message: "Drop it?",
    requestedSchema: { type: "object", properties: {} },
  });
  await terminal.answer("Do you agree?");
  assert.equal((await confirmation.answer).result.action, "decline");

  const url = "http://127.0.0.1/login?a=1";
  const page = run.request("elicitation/create", {
    mode: "url",
    elicitationId: "1",
    message: "Sign in",
    url,
  });
  await terminal.shows(url);
  await terminal.shows("Open this page on 127.0.0.1?");
  assert.ok(!existsSync(opened));
  terminal.type(`y${Key.enter}`);
  assert.deepEqual((await page.answer).result, { action: "accept" });
  await eventually(() => assert.equal(readFileSync(opened, "utf8"), `${url}\n`));
});

test("Ctrl-C at a prompt cancels the question and the call", async (t) => {
  const { puppet, terminal, run } = await callPuppet(t);
  const question = run.elicit("Which word?");
  await terminal.shows("Answer it?");
  terminal.type(Key.ctrlC);
  assert.equal((await question.answer).result.action, "cancel");
  assert.equal((await puppet.next("notifications/cancelled")).params.requestId, run.id);
  assert.equal(await terminal.exited, 130);
});

test("a question that the server withdraws, or leaves open when it ends the call, leaves the screen", async (t) => {
  const { terminal, run } = await callPuppet(t);
  const first = run.elicit("First?");
  await terminal.shows("Answer it?");
  first.withdraw();
  await terminal.shows("no longer waits");
  run.elicit("Second?");
  await terminal.shows("Answer it?");
  run.say("Done anyway");
  await terminal.shows("\nDone anyway");
  assert.equal(await terminal.exited, 0);
});
