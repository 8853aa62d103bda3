// Uses a server directly and through the bridge, as a client of each era.

import assert from "node:assert/strict";
import {
  asSetting,
  assertShows,
  compare,
  directly,
  type Findings,
  type Observation,
  throughBridge,
} from "./compare.ts";
import { tryInterviews } from "./interview-trial.ts";
import { type Entry, ERAS, type Era } from "./peer.ts";
import { connect } from "./sdk-client.ts";
import { type Request, type Server, tool } from "./servers.ts";

const LISTS = {
  tools: ["tools/list"],
  prompts: ["prompts/list"],
  resources: ["resources/list", "resources/templates/list"],
};
const SCRIPTS = ["calls", "state", "questions"] as const;

export async function tryServer(server: Server): Promise<Findings> {
  server.prepare?.();
  const findings: Findings = { facts: {}, compared: [], differences: [] };
  for (const era of ERAS) {
    const visit = (entry: Entry) => observe(server, era, entry);
    const { spoken, ...direct } = await directly(server.entry, visit);
    for (const column of SCRIPTS) {
      if (server[column]) assertShows((direct[column] as unknown[]).at(-1), server[column].shows);
    }
    if (server.questions && era === "legacy") assertShows(direct.questions, '"questions":["');
    const bridged = await throughBridge(server.entry, visit, { ownSession: era === "legacy" });

    findings.facts.era = spoken === "modern" ? "both" : "legacy";
    findings.compared = Object.keys(direct);
    findings.differences.push(
      ...compare(`${era} client`, { ...direct, spoken: era }, bridged, server.varies),
    );
  }
  if (server.interviews) await tryInterviews(server.entry);
  if (server.runsOnce) {
    const settings = { sessions: "single" };
    await throughBridge(server.entry, (entry) => useAtOnce(server, entry), { settings });
    findings.facts.setting = asSetting(settings);
  }
  return findings;
}

async function observe(server: Server, era: Era, entry: Entry): Promise<Observation> {
  const { client, spoken, send, close } = await connect(era, entry);
  async function play(requests: Request[]) {
    const replies = [];
    for (const request of requests) replies.push(await send(request));
    return replies;
  }
  const offered = client.getServerCapabilities();
  const lists = Object.entries(LISTS).flatMap(([kind, methods]) => (offered[kind] ? methods : []));
  const seen: Observation = {
    spoken,
    lists: [client.getInstructions(), ...(await play(lists.map((method) => ({ method, params: {} }))))],
    calls: await play([tool("no_such_tool"), ...(server.calls?.requests ?? [])]),
  };
  if (server.state) seen.state = await play(server.state.requests);
  if (server.questions) seen.questions = await play(server.questions.requests);
  await close();
  return seen;
}

/** Shows that the setting in the table works: a client of each era uses the server while the other stays. */
async function useAtOnce({ calls }: Server, entry: Entry): Promise<Observation> {
  const connections = await Promise.all(ERAS.map((era) => connect(era, entry)));
  for (const { send } of connections) {
    for (const request of calls?.requests ?? []) {
      const reply = await send(request);
      assert.ok(reply.result && !reply.result.isError, `With one session: ${JSON.stringify(reply)}`);
    }
  }
  for (const { close } of connections) await close();
  return {};
}
