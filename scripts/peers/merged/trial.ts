// Runs inside the sandbox: puts twenty real servers behind one merged endpoint, and prints what it measures.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { stdioBridge } from "../../../test/support/bridge.ts";
import { CLIENTS } from "../clients.ts";
import { startMockApi } from "../mock-api.ts";
import { leftBehind, processIds } from "../sandbox.ts";
import { connect } from "../sdk-client.ts";
import { SERVERS } from "../servers.ts";
import { QUERIES } from "./queries.ts";

const LIST = { method: "tools/list", params: {} };
const AGENTS = ["@anthropic-ai/claude-code", "@openai/codex", "@google/gemini-cli"];

await startMockApi();
const mcpServers = {};
for (const [name, { entry, prepare }] of Object.entries(SERVERS).slice(0, 20)) {
  prepare?.();
  mcpServers[
    name
      .replace(/@|\b(?:mcp|server|modelcontextprotocol)\b/g, "")
      .match(/\w+/g)
      .join("-")
  ] = entry;
}
const before = processIds();
const env = { XDG_STATE_HOME: `${process.cwd()}/state` };
const bridge = (...args: string[]) => stdioBridge({ args, env, config: { mcpServers } });

/** Times `start`, and then counts the processes that it has left running and their memory. */
async function measure(title: string, start: () => Promise<{ tools: number; close(): Promise<unknown> }>) {
  const began = performance.now();
  const { tools, close } = await start();
  const ms = Math.round(performance.now() - began);
  const pids = processIds().filter((pid) => !before.includes(pid));
  const kilobytes = pids.map((pid) =>
    Number(/^Rss: +(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1]),
  );
  const megabytes = Math.round(kilobytes.reduce((sum, size) => sum + size, 0) / 1024);
  console.log(`| ${title} | ${tools} | ${ms} | ${pids.length} | ${megabytes} |`);
  await close();
  await leftBehind(before, 10_000);
  return tools;
}

console.log("| | Tools | ms to the whole list | Processes | RSS MB |\n|---|---|---|---|---|");
const expected = await measure("Every server, directly", async () => {
  const clients = await Promise.all(Object.values(mcpServers).map((entry) => connect("legacy", entry)));
  const lists = await Promise.all(clients.map(({ send }) => send(LIST)));
  return {
    tools: lists.flatMap(({ result }) => result.tools).length,
    close: () => Promise.all(clients.map(({ close }) => close())),
  };
});
for (const era of ["legacy", "modern"] as const) {
  for (const run of ["first", "second"]) {
    await measure(`Merged, a ${era} client's ${run} start`, async () => {
      const { send, close } = await connect(era, bridge());
      const count = async () => (await send(LIST)).result.tools.length;
      let tools = await count();
      // On a first start the servers that take over five seconds come later.
      for (let tries = 0; run === "first" && tools < expected && tries < 60; tries++)
        tools = await sleep(500).then(count);
      return { tools, close };
    });
  }
}

const { send, close } = await connect("legacy", bridge("--search"));
const misses = [];
for (const [query, wanted] of QUERIES) {
  const { result } = await send({
    method: "tools/call",
    params: { name: "search_tools", arguments: { query } },
  });
  if (!result.structuredContent.tools.some(({ name }) => wanted.test(name))) misses.push(query);
}
await close();
console.log(
  `\nSearch has a right tool in its first five for ${QUERIES.length - misses.length} of ${QUERIES.length} queries.`,
);
for (const query of misses) console.log(`- missed: ${query}`);

const pair = {
  "bytebase-dbhub": mcpServers["bytebase-dbhub"],
  shadcn: mcpServers.shadcn,
};
for (const agent of AGENTS) {
  const calls = [
    ["execute_sql", { sql: "SELECT 6 * 7 AS answer" }],
    ["get_audit_checklist", {}],
  ];
  const { results } = await CLIENTS[agent].drive(stdioBridge({ config: { mcpServers: pair } }), calls);
  const right = /42/.test(JSON.stringify(results[0])) && /Checklist/i.test(JSON.stringify(results[1]));
  console.log(`${agent} ${right ? "called" : "FAILED to call"} tools of two servers through one entry.`);
  if (!right) process.exitCode = 1;
}
process.exit();
