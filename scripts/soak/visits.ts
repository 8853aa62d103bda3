// What clients do. A visit resolves to whether it reached its end, which a fault may prevent.

import { setTimeout as sleep } from "node:timers/promises";
import { bearer } from "../../test/support/fleet.ts";
import { retryOf } from "../../test/support/questions.ts";
import { unread } from "../../test/support/unread.ts";
import type { Outcome, Wire } from "./books.ts";
import type { Client, Era, Scene, Way } from "./client.ts";
import { ModernClient, withClient } from "./eras.ts";
import {
  EXTRA,
  GUESTS,
  LOCALS,
  LOGIN_SERVERS,
  MEMBERS,
  MERGED_SERVERS,
  OPEN_SERVERS,
  TOOLS,
  tokenOf,
} from "./policy.ts";

type Visit = (scene: Scene) => Promise<boolean>;

const LEFT: Outcome = { left: true };
export const WAYS: Way[] = ["direct", "merged", "search"];
export const STDIO_SERVERS = ["legacy", "shared", "modern"];
/** The remote ones stand twice, since most callers have no other. */
const USUAL_SERVERS = [...STDIO_SERVERS, "remote-legacy", "remote-modern", "remote-legacy", "remote-modern"];

/** A visit to any server that is always there. */
function usual(way: Way, use: (client: Client) => Promise<boolean>): Visit {
  return (scene) => withClient(scene, { server: scene.random.pick(USUAL_SERVERS), way }, use);
}

const plain = (client: Client) => client.runs("write", { ms: client.scene.random.between(0, 30) });
const large = (client: Client) =>
  client.runs("write", { bytes: client.scene.random.between(70_000, 1_500_000) });
const list = async (client: Client) => (await client.list()).whole;

function questions(client: Client) {
  const { random } = client.scene;
  return client.runs(random.oneIn(5) ? "look" : "ask", { questions: random.between(1, 3) });
}

async function manyCalls(client: Client) {
  const { random } = client.scene;
  for (let left = random.between(2, 12); left > 0; left--) {
    if (!(await random.pick([plain, questions])(client))) return false;
    await sleep(random.between(0, 100));
  }
  return true;
}

function task(way: Way): Visit {
  return (scene) => {
    // A legacy client would need a legacy server with tasks of its own.
    const servers = [
      "modern",
      "remote-modern",
      ...(scene.era === "modern" ? ["legacy", "remote-legacy"] : []),
    ];
    return withClient(scene, { server: scene.random.pick(servers), way }, (client) => client.runsAsTask());
  };
}

/** Calls side by side that work for seconds before or after they ask, and one that never asks. */
function slowAskers(scene: Scene) {
  const { random } = scene;
  const server = random.pick(["slow", "slow", "slow", "shared", "remote-legacy"]);
  return withClient(
    scene,
    { server, way: server === "slow" ? "direct" : random.pick(WAYS) },
    async (client) => {
      const seconds = () => random.between(1000, 2500);
      const asker = () => ({ questions: random.between(1, 2), veiled: random.oneIn(2) });
      const calls = [
        client.prepare("ask", { ...asker(), thinkMs: seconds() }),
        client.prepare("ask", { ...asker(), thinkMs: random.between(0, 2500) }),
        client.prepare("ask", { ...asker(), ms: seconds() }),
        client.prepare("write", { ms: seconds() }),
      ];
      const outcomes = await Promise.all(
        calls.map((call) => sleep(random.between(0, 300), call).then(() => client.call(call))),
      );
      return outcomes.every(({ report }) => report);
    },
  );
}

/** A member logs in if it must. Its calls side by side reach several replicas, which may all find its token expired. */
function ownLogin(scene: Scene) {
  const { random } = scene;
  const options = {
    server: random.pick(LOGIN_SERVERS),
    way: random.pick(WAYS),
    caller: random.pick(MEMBERS),
  };
  return withClient(scene, options, async (client) => {
    const began = performance.now();
    const loggedOut = (kind: string) =>
      kind === "no login" && scene.stage.logins.mayLack(client.caller, client.server, began);
    const { names } = await client.list();
    if (names.includes(`${client.server}__connect`)) {
      const { result } = await client.call(client.prepare("connect"), loggedOut);
      if (!result || result.isError) return false;
    }
    const calls = [client.prepare("write"), client.prepare("look"), client.prepare("ask", { questions: 1 })];
    const outcomes = await Promise.all(calls.map((call) => client.call(call, loggedOut)));
    return outcomes.every(({ report }) => report);
  });
}

/** A guest lists, and tries any tool, allowed or not, for as long as `goesOn` says. The client judges each outcome. */
export function guest(scene: Scene, goesOn = (step: number) => step < 4) {
  const { random, books } = scene;
  const options = { server: random.pick(OPEN_SERVERS), way: random.pick(WAYS), caller: random.pick(GUESTS) };
  return withClient(scene, options, async (client) => {
    let ran = false;
    for (let step = 0; goesOn(step); step++) {
      await client.list();
      const server =
        client.way === "direct" ? client.server : random.pick([...OPEN_SERVERS, random.pick(MERGED_SERVERS)]);
      const { report } = await client.call(
        client.prepare(random.pick(TOOLS), { ms: random.between(0, 100) }, server),
      );
      if (report && server === EXTRA) books.events.add("calls to the added server");
      ran ||= Boolean(report);
      await sleep(random.between(0, 200));
    }
    return ran;
  });
}

/** Another caller presents the state, and its owner never comes back. */
async function theft(scene: Scene) {
  const { random, books } = scene;
  const client = new ModernClient(scene, { server: random.pick(USUAL_SERVERS), way: random.pick(WAYS) });
  const call = client.prepare("ask", { questions: 1 });
  const params = client.paramsOf(call);
  const { result } = await client.request("tools/call", params);
  if (!result?.requestState) return false;
  const thief = random.pick(LOCALS.filter((caller) => caller !== client.caller));
  const refusal = (kind: string) => kind === "error -32602";
  const stolen = await client.request(
    "tools/call",
    retryOf(params, { result }),
    refusal,
    bearer(tokenOf(thief)),
  );
  books.check(!stolen.result, `${thief} resumed ${call.arguments.key}`);
  return stolen.error?.code === -32602;
}

/** Listens to several callers' resources, on a server of its own, where only its own can change. */
async function listen(scene: Scene) {
  const { random, books } = scene;
  const client = new ModernClient(scene, { server: random.pick(["legacy", "modern"]) });
  const update = `test://${client.caller}`;
  const notifications = { resourceSubscriptions: LOCALS.map((each) => `test://${each}`) };
  let heard: Wire[] = [];
  async function follow(id: string): Promise<Outcome> {
    const stream = await client.raw().open("subscriptions/listen", { notifications }, { id });
    const stay = async () => {
      await stream.next();
      await client.runs("write", { update });
      return sleep(random.between(100, 2000), LEFT);
    };
    const staying = stay().catch(() => stream.done);
    const outcome = await Promise.race([stream.done, staying]);
    stream.close();
    await staying;
    heard = stream.notifications.slice(1);
    return outcome;
  }
  await books.account(`${client} listen`, follow);
  for (const { params } of heard) books.check(params.uri === update, `${client} heard of ${params.uri}`);
  return heard.length > 0;
}

async function disconnect(scene: Scene) {
  const { random, books } = scene;
  const client = new ModernClient(scene, { server: random.pick(USUAL_SERVERS), way: random.pick(WAYS) });
  const signal = AbortSignal.timeout(random.between(0, 100));
  const params = client.paramsOf(client.prepare("write", { held: true }));
  const send = (id: string) =>
    client
      .raw()
      .request("tools/call", params, { signal, id })
      .catch(() => ({}))
      .then((outcome: Outcome) => (signal.aborted && !outcome.error ? LEFT : outcome));
  return (await books.account(`${client} disconnect`, send)) === LEFT;
}

/** Asks for more than the sockets can hold, and reads none of it. */
async function stoppedReader(scene: Scene) {
  const client = new ModernClient(scene, { server: "modern" });
  const call = client.prepare("write", { progress: 200, progressBytes: 32 * 1024, held: true });
  async function stall(id: string) {
    const response = await unread(client.url(), call.arguments, client.credentials.headers, id);
    await sleep(scene.random.between(200, 2000));
    response.destroy();
    return LEFT;
  }
  return (await scene.books.account(`${client} stopped reader`, stall)) === LEFT;
}

/** Each visit, and how often a client of each era makes it, in about two hundred. */
export const VISITS: Record<string, { visit: Visit } & Partial<Record<Era, number>>> = {
  call: { visit: usual("direct", plain), modern: 40, legacy: 2 },
  "large result": { visit: usual("direct", large), modern: 3, legacy: 1 },
  questions: { visit: usual("direct", questions), modern: 32, legacy: 2 },
  task: { visit: task("direct"), modern: 6, legacy: 1 },
  "many calls": { visit: usual("direct", manyCalls), legacy: 6 },
  "merged list": { visit: usual("merged", list), modern: 5, legacy: 1 },
  "merged call": { visit: usual("merged", plain), modern: 10, legacy: 2 },
  "merged questions": { visit: usual("merged", questions), modern: 8, legacy: 2 },
  "merged task": { visit: task("merged"), modern: 3, legacy: 1 },
  search: { visit: usual("search", list), modern: 3, legacy: 1 },
  "call by search": { visit: usual("search", plain), modern: 4, legacy: 1 },
  "questions by search": { visit: usual("search", questions), modern: 4, legacy: 1 },
  "task by search": { visit: task("search"), modern: 2, legacy: 1 },
  "changing rights": { visit: guest, modern: 5, legacy: 3 },
  "own login": { visit: ownLogin, modern: 8, legacy: 4 },
  "slow askers": { visit: slowAskers, modern: 4, legacy: 1 },
  listen: { visit: listen, modern: 8 },
  disconnect: { visit: disconnect, modern: 7 },
  theft: { visit: theft, modern: 4 },
  "stopped reader": { visit: stoppedReader, modern: 2 },
};
