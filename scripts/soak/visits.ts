// What clients do. A visit resolves to whether it reached its end, which a fault may prevent.

import { setTimeout as sleep } from "node:timers/promises";
import { bearer } from "../../test/support/fleet.ts";
import { WITH_TASKS } from "../../test/support/ledger.ts";
import { type LegacySession, legacySession, TRANSPORTS } from "../../test/support/legacy-session.ts";
import { answerTo, retryOf } from "../../test/support/questions.ts";
import { unread } from "../../test/support/unread.ts";
import type { Outcome, Wire } from "./books.ts";
import { CALLERS, SERVERS, tokenOf } from "./stage.ts";
import type { Visitor } from "./visitor.ts";

const LEFT: Outcome = { left: true };

async function plain(visitor: Visitor, args = {}) {
  const params = visitor.call("write", { ms: visitor.random.between(0, 30), ...args });
  const outcome = await visitor.request(visitor.random.pick(SERVERS), "tools/call", params);
  return visitor.checkResult(params.arguments, outcome);
}

const large = (visitor: Visitor) => plain(visitor, { bytes: visitor.random.between(70_000, 1_500_000) });

async function questions(visitor: Visitor) {
  const { random } = visitor;
  const server = random.pick(SERVERS);
  const params = visitor.call(random.oneIn(5) ? "look" : "ask", { questions: random.between(1, 3) });
  let outcome = await visitor.request(server, "tools/call", params);
  while (outcome.result?.resultType === "input_required") {
    const { result } = outcome;
    for (const question of Object.values(result.inputRequests))
      visitor.checkQuestion(params.arguments.key, question);
    await sleep(random.between(0, 100));
    // A modern server would run a repeated retry again. Toward a legacy one the bridge must not.
    const copies = server !== "modern" && random.oneIn(5) ? [1, 2] : [1];
    const outcomes = await Promise.all(
      copies.map(() => visitor.request(server, "tools/call", retryOf(params, { result }))),
    );
    outcome = outcomes.find((each) => each.result) ?? {};
  }
  return visitor.checkResult(params.arguments, outcome);
}

/** Another caller presents the state, and its owner never comes back. */
async function theft(visitor: Visitor) {
  const server = visitor.random.pick(SERVERS);
  const params = visitor.call("ask", { questions: 1 });
  const { result } = await visitor.request(server, "tools/call", params);
  if (!result?.requestState) return false;
  const thief = visitor.random.pick(CALLERS.filter((caller) => caller !== visitor.caller));
  const stolen = await visitor.request(
    server,
    "tools/call",
    retryOf(params, { result }),
    bearer(tokenOf(thief)),
  );
  visitor.books.check(!stolen.result, `${thief} resumed ${params.arguments.key}`);
  return stolen.error?.code === -32602;
}

async function task(visitor: Visitor) {
  const server = visitor.random.pick(["legacy", "modern"]);
  const params = visitor.call("write", { ms: 150, task: true });
  const options = { capabilities: WITH_TASKS };
  let { result } = await visitor.request(server, "tools/call", params, options);
  while (result?.status === "working") {
    await sleep(100);
    ({ result } = await visitor.request(server, "tasks/get", { taskId: result.taskId }, options));
  }
  return visitor.checkResult(params.arguments, result ?? {});
}

/** Listens to every caller's resource, on a server of its own, where only its own can change. */
async function listen(visitor: Visitor) {
  const { random, books, caller } = visitor;
  const server = random.pick(["legacy", "modern"]);
  const notifications = { resourceSubscriptions: CALLERS.map((each) => `test://${each}`) };
  let heard: Wire[] = [];
  async function follow(id: string): Promise<Outcome> {
    const stream = await visitor.client(server).open("subscriptions/listen", { notifications }, { id });
    const stay = async () => {
      await stream.next();
      await visitor.request(server, "tools/call", visitor.call("write", { update: `test://${caller}` }));
      return sleep(random.between(100, 2000), LEFT);
    };
    const staying = stay().catch(() => stream.done);
    const outcome = await Promise.race([stream.done, staying]);
    stream.close();
    await staying;
    heard = stream.notifications.slice(1);
    return outcome;
  }
  await books.account(`${visitor.name} listen to ${server}`, follow);
  for (const { params } of heard)
    books.check(params.uri === `test://${caller}`, `${caller} heard of ${params.uri}`);
  return heard.length > 0;
}

async function disconnect(visitor: Visitor) {
  const { random, books } = visitor;
  const signal = AbortSignal.timeout(random.between(0, 100));
  const params = visitor.call("write", { held: true });
  const client = visitor.client(random.pick(SERVERS));
  const send = (id: string) =>
    client.request("tools/call", params, { signal, id }).catch(() => (signal.aborted ? LEFT : {}));
  return (await books.account(`${visitor.name} disconnect`, send)) === LEFT;
}

/** Asks for more than the sockets can hold, and reads none of it. */
async function stoppedReader(visitor: Visitor) {
  const { stage, random, books, credentials } = visitor;
  const { arguments: args } = visitor.call("write", { progress: 200, progressBytes: 32 * 1024, held: true });
  async function stall(id: string) {
    const response = await unread(stage.urlOf("modern", random), args, credentials.headers, id);
    await sleep(random.between(200, 2000));
    response.destroy();
    return LEFT;
  }
  return (await books.account(`${visitor.name} stopped reader`, stall)) === LEFT;
}

async function legacyClient(visitor: Visitor) {
  const { stage, random, books, name } = visitor;
  const [server, transport] = [random.pick(SERVERS), random.pick(TRANSPORTS)];
  const keys = [""];
  const answer = (question: Wire) => {
    visitor.checkQuestion(String(keys.at(-1)), question);
    return answerTo(question);
  };
  const what = `${name} ${transport} session with ${server}`;
  let opened: LegacySession | undefined;
  const greeting = await books.account(what, async (greetingId) => {
    const options = { ...visitor.credentials, answer, greetingId };
    opened = await legacySession(transport, () => stage.urlOf(server, random), options);
    return opened.greeting;
  });
  const session = opened;
  if (!session || !greeting.result) return void session?.close(true);
  let well = true;
  for (let left = random.between(2, 12); well && left > 0; left--) {
    const params = random.oneIn(2)
      ? visitor.call("write")
      : visitor.call("ask", { questions: random.between(1, 2) });
    keys.push(params.arguments.key);
    well = visitor.checkResult(
      params.arguments,
      await books.account(what, (id) => session.request("tools/call", params, { id })),
    );
    await sleep(random.between(0, 100));
  }
  books.check(session.strays.length === 0, `${what} got replies that it had not asked for`);
  await session.close(random.oneIn(3));
  return well;
}

/** Each visit, and how often it happens in a hundred. */
export const VISITS: Record<
  string,
  [visit: (visitor: Visitor) => Promise<boolean | undefined>, share: number]
> = {
  plain: [plain, 48],
  questions: [questions, 28],
  task: [task, 5],
  listen: [listen, 5],
  legacy: [legacyClient, 5],
  disconnect: [disconnect, 4],
  theft: [theft, 2],
  large: [large, 2],
  "stopped reader": [stoppedReader, 1],
};
