// A session between a scripted handler and a scripted client, on a clock that the test moves.

import type { TestContext } from "node:test";
import { pino } from "pino";
import { ReverseSession } from "../../../src/adapters/reverse/session.ts";
import { callerNamed } from "../../../src/protocol/call.ts";
import { CANCELLED } from "../../../src/protocol/errors.ts";
import { fromJson, toJson } from "../../../src/protocol/json/bytes.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { failed, notification } from "../../../src/protocol/message.ts";
import { Quota } from "../../../src/runtime/quota.ts";

export const KEY = "io.modelcontextprotocol/";
export const TASKS = `${KEY}tasks`;
export const TIMEOUTS = { startMs: 120_000, callMs: 3_600_000, taskMs: 600_000 };
export const FORM = {
  method: "elicitation/create",
  params: { mode: "form", message: "Name?", requestedSchema: { type: "object", properties: {} } },
};
export const ACCEPT = { action: "accept", content: { name: "Ada" } };

const EVERYTHING = { elicitation: { form: {}, url: {} }, sampling: { tools: {} }, roots: {} };
const log = pino({ level: "silent" });

export const settingsOf = ({ timeouts, tasks = 1000, tasksPerCaller = tasks, bytes = 1e9 }) => ({
  name: "crm",
  log,
  timeouts: { ...TIMEOUTS, ...timeouts },
  tasks: new Quota("tasks", { total: tasks, perCaller: tasksPerCaller }),
  heldBytes: new Quota("heldBytes", { total: bytes, perCaller: bytes }),
});
export const text = (text) => ({ content: [{ type: "text", text }] });
export const settle = () => new Promise((resolve) => setImmediate(resolve));

const fieldsOf = (value) => (value instanceof Fields ? value : Fields.parse(toJson(value)));

/** A script returns a result, or `{ error }`. One that returns nothing leaves the request open for `reply`. */
function exchange(record, script, signal, defaults) {
  const over = new AbortController();
  return new Promise((resolve, reject) => {
    record.signal = signal;
    record.reply = (value) => {
      if (value.error) resolve({ error: fieldsOf(value.error) });
      else resolve({ result: fieldsOf(value instanceof Fields ? value : { ...defaults, ...value }) });
    };
    record.fail = reject;
    signal.addEventListener("abort", () => resolve(failed(CANCELLED)), { signal: over.signal });
    const value = script?.(record.params, record);
    if (value) record.reply(value);
  }).finally(() => over.abort());
}

export function rig(t: TestContext, options = {}) {
  const {
    server = {},
    offers = { tools: {} },
    answer,
    caller = "ada",
    settings = settingsOf(options),
  } = options;
  if (!options.sharesClock) t.mock.timers.enable({ apis: ["setTimeout"] });
  const calls = [];
  const questions = [];
  const notes = [];
  const scripts = { "server/discover": () => ({ capabilities: offers }), ...server };
  const handler = {
    handle(call) {
      const emit = (method, params = {}) => call.notify(notification(method, fieldsOf(params)));
      const record = { method: call.method, params: fromJson(call.params.json), call, emit };
      calls.push(record);
      return exchange(record, scripts[call.method], call.signal, { resultType: "complete" });
    },
  };
  const client = {
    caller: callerNamed(caller),
    ask(method, params, signal, related) {
      const record = { method, params: fromJson(params.json), related };
      questions.push(record);
      return exchange(record, answer, signal, {});
    },
    notify: ({ method, params }, related) => notes.push({ method, params: fromJson(params.json), related }),
  };
  const session = new ReverseSession(client, handler, settings);
  t.after(() => session.close());

  let lastId = 0;
  /** A promise of the result or the error, with the request's `id`, its `cancel`, and whether it is `done`. */
  function request(method, params = {}) {
    const controller = new AbortController();
    const id = String(++lastId);
    const outcome = session
      .handle({ id, method, params: fieldsOf(params), signal: controller.signal })
      .catch(failed)
      .then(({ result, error }) => {
        outcome.done = true;
        outcome.bytes = (result ?? error).json;
        return result ? fromJson(result.json) : { error: fromJson(error.json) };
      });
    return Object.assign(outcome, { id, done: false, cancel: () => controller.abort() });
  }

  /** Moves the clock in steps, so that a timer which another one sets can fire too. */
  async function pass(ms, step = ms) {
    await settle();
    for (let passed = 0; passed < ms; passed += step) {
      t.mock.timers.tick(step);
      await settle();
    }
  }

  function initialize(protocolVersion = "2025-11-25", capabilities = EVERYTHING) {
    return request("initialize", {
      protocolVersion,
      capabilities,
      clientInfo: { name: "desk", version: "1" },
    });
  }

  const sent = (method) => calls.filter((call) => call.method === method);
  return { session, calls, sent, questions, notes, request, initialize, pass };
}

/** A rig whose handshake is done. */
export async function ready(t: TestContext, options = {}) {
  const parts = rig(t, options);
  const hello = await parts.initialize(options.revision, options.capabilities);
  return { ...parts, hello };
}
