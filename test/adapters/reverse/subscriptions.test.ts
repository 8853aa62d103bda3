import assert from "node:assert/strict";
import { test } from "node:test";
import { MAX_SUBSCRIPTIONS } from "../../../src/protocol/subscriptions.ts";
import { KEY, ready, rig, settle, TIMEOUTS } from "./rig.ts";

const LISTEN = "subscriptions/listen";
const UPDATED = "notifications/resources/updated";
const TOOLS_CHANGED = "notifications/tools/list_changed";
const offers = { tools: { listChanged: true }, prompts: {}, resources: { subscribe: true } };

const acknowledge = ({ params, emit }, notifications = params.notifications) =>
  emit("notifications/subscriptions/acknowledged", { notifications });

/** A session whose listens are acknowledged at once, until the test sets another `script`. */
async function listening(t, options) {
  const control = { script: (_, listen) => acknowledge(listen) };
  const server = { [LISTEN]: (params, listen) => control.script?.(params, listen) };
  const parts = await ready(t, { offers, server, ...options });
  return {
    ...parts,
    control,
    listens: () => parts.sent(LISTEN),
    heard: () => parts.notes.map(({ method, params }) => params.uri ?? method),
    subscribe: (uri) => parts.request("resources/subscribe", { uri }),
    unsubscribe: (uri) => parts.request("resources/unsubscribe", { uri }),
  };
}

test("one listen serves the lists that can change, and its id stays behind", async (t) => {
  const { listens, notes } = await listening(t);
  assert.deepEqual(
    listens().map(({ params }) => params.notifications),
    [{ toolsListChanged: true }],
  );
  listens()[0].emit(TOOLS_CHANGED, { _meta: { [`${KEY}subscriptionId`]: 1 } });
  assert.deepEqual(notes, [{ method: TOOLS_CHANGED, params: {}, related: undefined }]);
});

test("nothing is opened if the server offers nothing to listen to", async (t) => {
  const { listens, subscribe } = await listening(t, { offers: { tools: {}, resources: {} } });
  assert.equal((await subscribe("a:")).error.code, -32601);
  assert.equal(listens().length, 0);
});

test("a listen that is only for resources lasts from the first subscription to the last", async (t) => {
  const { listens, subscribe, unsubscribe } = await listening(t, {
    offers: { resources: { subscribe: true } },
  });
  assert.equal(listens().length, 0);
  assert.deepEqual([await subscribe("a:"), await subscribe("a:"), await unsubscribe("b:")], [{}, {}, {}]);
  assert.deepEqual(await unsubscribe("a:"), {});
  assert.deepEqual(
    listens().map(({ params, signal }) => [params.notifications, signal.aborted]),
    [[{ resourceSubscriptions: ["a:"] }, true]],
  );
});

test("a changed filter has no gap and no duplicate, whichever listen is ahead", async (t) => {
  const { listens, subscribe, control, heard, pass } = await listening(t);
  await subscribe("a:");
  await pass(50);
  control.script = undefined;
  const subscribed = subscribe("b:");
  await settle();
  const [, old, fresh] = listens();
  old.emit(UPDATED, { uri: "a:/only-old" });
  old.emit(UPDATED, { uri: "a:/old-first" });
  assert.ok(!subscribed.done);
  acknowledge(fresh);
  fresh.emit(UPDATED, { uri: "a:/old-first" });
  fresh.emit(UPDATED, { uri: "a:/new-first" });
  assert.deepEqual(await subscribed, {});
  await pass(40);
  old.emit(UPDATED, { uri: "a:/late-on-old" });
  old.emit(UPDATED, { uri: "a:/new-first" });
  await pass(40);
  assert.ok(!old.signal.aborted);
  await pass(100, 50);
  assert.deepEqual([old.signal.aborted, fresh.signal.aborted], [true, false]);
  fresh.emit(UPDATED, { uri: "a:/only-old" });
  assert.deepEqual(heard(), ["a:/only-old", "a:/old-first", "a:/new-first", "a:/late-on-old", "a:/only-old"]);
});

test("changes that come together share one new listen", async (t) => {
  const { listens, subscribe } = await listening(t);
  await Promise.all(["a:", "b:", "c:"].map(subscribe));
  assert.deepEqual(
    listens().map(({ params }) => params.notifications.resourceSubscriptions),
    [undefined, ["a:", "b:", "c:"]],
  );
});

test("an unsubscribed resource is silent at once, even if the narrower listen is refused", async (t) => {
  const { listens, subscribe, unsubscribe, control, heard, pass } = await listening(t);
  await Promise.all([subscribe("a:"), subscribe("b:")]);
  await pass(50);
  control.script = () => ({ error: { code: -32603, message: "Too many" } });
  assert.deepEqual(await unsubscribe("a:"), {});
  for (const uri of ["a:", "b:"]) listens()[1].emit(UPDATED, { uri });
  assert.deepEqual(heard(), ["b:"]);
});

test("a subscription that is refused, left out or ignored fails, and the old listen goes on", async (t) => {
  const { listens, subscribe, control, heard, pass } = await listening(t);
  const error = { code: -32603, message: "Too many" };
  control.script = () => ({ error });
  assert.deepEqual(await subscribe("refused:"), { error });
  control.script = undefined;
  const ignored = subscribe("ignored:");
  await pass(TIMEOUTS.startMs);
  assert.equal((await ignored).error.data.reason, "timeout");
  assert.ok(listens()[2].signal.aborted);
  listens()[0].emit(TOOLS_CHANGED);
  assert.deepEqual(heard(), [TOOLS_CHANGED]);
  control.script = (_, listen) => acknowledge(listen, { toolsListChanged: true });
  assert.match((await subscribe("left-out:")).error.message, /declined/);
  assert.deepEqual(listens()[3].params.notifications.resourceSubscriptions, ["left-out:"]);
});

for (const [how, end] of [
  ["dropped", (listen) => listen.fail(new Error("reset"))],
  ["ended", (listen) => listen.reply({})],
]) {
  test(`a listen that is ${how} is reopened, and what may have been missed is announced`, async (t) => {
    const { listens, subscribe, heard, pass } = await listening(t);
    await subscribe("a:");
    await pass(50);
    end(listens()[1]);
    await pass(200);
    assert.deepEqual(listens()[2].params, listens()[1].params);
    assert.deepEqual(heard(), [TOOLS_CHANGED, "a:"]);
  });
}

for (const [how, script] of [
  ["refuses every listen", () => ({ error: { code: -32603, message: "No" } })],
  ["ends every listen at once", (_, listen) => acknowledge(listen) ?? {}],
]) {
  test(`a server that ${how} is tried less and less often`, async (t) => {
    const { listens, control, pass } = await listening(t);
    control.script = script;
    listens()[0].reply({});
    await pass(60_000, 100);
    assert.ok(listens().length >= 8 && listens().length <= 12, `${listens().length} listens`);
  });
}

test("a subscription whose listen ends with its acknowledgement is not lost", async (t) => {
  const { listens, subscribe, control, pass } = await listening(t);
  control.script = undefined;
  const subscribed = subscribe("a:");
  await settle();
  listens()[1].reply({});
  await Promise.resolve();
  acknowledge(listens()[1]);
  assert.deepEqual(await subscribed, {});
  await pass(200, 50);
  assert.deepEqual(listens()[2].params.notifications.resourceSubscriptions, ["a:"]);
});

test("a slow acknowledgement holds initialize up for a second, and then the lists are announced", async (t) => {
  const { initialize, sent, notes, pass } = rig(t, { offers });
  const hello = initialize();
  await pass(999);
  assert.ok(!hello.done);
  await pass(1);
  assert.ok((await hello).capabilities);
  acknowledge(sent(LISTEN)[0]);
  await settle();
  assert.deepEqual(
    notes.map(({ method }) => method),
    [TOOLS_CHANGED],
  );
});

test("subscriptions are bounded in number and in size", async (t) => {
  const { subscribe } = await listening(t);
  await Promise.all(Array.from({ length: MAX_SUBSCRIPTIONS }, (_, n) => subscribe(`a:${n}`)));
  assert.equal((await subscribe("one-more:")).error.data.reason, "no_room");
  for (const uri of [7, "a".repeat(5000)]) assert.equal((await subscribe(uri)).error.code, -32602);
});

test("close ends every listen and opens no other", async (t) => {
  const { listens, subscribe, session, pass } = await listening(t);
  await subscribe("a:");
  const queued = subscribe("b:");
  session.close();
  assert.equal((await queued).error.data.reason, "session_lost");
  await pass(60_000, 1000);
  assert.deepEqual(
    listens().map(({ signal }) => signal.aborted),
    [true, true],
  );
});
