// One session of revision 2025-11-25.

import { randomUUID } from "node:crypto";
import {
  type Answer,
  encode,
  type Id,
  membersOf,
  type Outlet,
  type Params,
  result,
  type Session,
} from "./message.ts";
import { CAPABILITIES, question, run, SERVER_INFO, TOOLS, textResult } from "./tools.ts";

const JOB = {
  name: "job",
  description: "Works for as long as the server runs.",
  inputSchema: { type: "object" },
  execution: { taskSupport: "required" },
};
const LIST = Buffer.from(membersOf({ tools: [...TOOLS, JOB] }));
const HANDSHAKE = membersOf({
  protocolVersion: "2025-11-25",
  capabilities: { ...CAPABILITIES, tasks: { requests: { tools: { call: {} } } } },
  serverInfo: SERVER_INFO,
});

const refuse = (outlet: Outlet, id: Id, code: number, message: string) =>
  outlet.end(encode({ id, error: { code, message } }));

/** `announce` carries the messages that belong to no request. */
export function legacySession(announce: Outlet["push"]): Session {
  const questions = new Map<Id, (answer: Answer | undefined) => void>();
  const tasks = new Map<string | undefined, object>();
  let initialized = false;
  let asked = 0;

  function ask(id: Id, text: string | undefined, outlet: Outlet, answered: (word?: string) => void) {
    questions.set(++asked, (answer) => {
      if (answer) answered(answer.content?.word);
      else refuse(outlet, id, -32603, "The question was refused");
    });
    outlet.push(encode({ id: asked, ...question(text) }));
  }

  function call(id: Id, params: Params, outlet: Outlet) {
    const members = run(params);
    if (members !== undefined) return outlet.end(result(id, members));
    if (params.name === "notify") {
      announce(encode({ method: "notifications/tools/list_changed" }));
      outlet.end(result(id, textResult("sent")));
    } else if (params.name === "ask") {
      const text = params.arguments?.text;
      ask(id, text, outlet, (word) => outlet.end(result(id, textResult(`${text} ${word}`))));
    } else if (params.arguments?.work) {
      const { text = "", work } = params.arguments;
      const end = () => setTimeout(() => outlet.end(result(id, textResult(text))), work.afterMs);
      if (work.beforeMs === undefined) end();
      else setTimeout(ask, work.beforeMs, id, work.repeats ? text : text.toUpperCase(), outlet, end);
    } else if (params.name === "job" && params.task) {
      const now = new Date().toISOString();
      const times = { createdAt: now, lastUpdatedAt: now, ttl: params.task.ttl ?? null };
      const task = { taskId: randomUUID(), status: "working", ...times };
      tasks.set(task.taskId, task);
      outlet.end(result(id, membersOf({ task })));
    } else {
      refuse(outlet, id, -32602, `Cannot call ${params.name}`);
    }
  }

  return ({ id, method, params = {}, result: answer }, outlet) => {
    if (id === undefined) return;
    if (method === undefined) {
      questions.get(id)?.(answer);
      questions.delete(id);
    } else if (method === "initialize") {
      initialized = true;
      outlet.end(result(id, HANDSHAKE));
    } else if (method === "ping") {
      outlet.end(result(id, ""));
    } else if (!initialized) {
      refuse(outlet, id, -32600, "The session is not initialized");
    } else if (method === "tools/call") {
      call(id, params, outlet);
    } else if (method === "tools/list") {
      outlet.end(result(id, LIST));
    } else if (method === "tasks/get" || method === "tasks/result") {
      const task = tasks.get(params.taskId);
      // A job never ends, so `tasks/result` stays open.
      if (!task) refuse(outlet, id, -32602, "No such task");
      else if (method === "tasks/get") outlet.end(result(id, membersOf(task)));
    } else {
      refuse(outlet, id, -32601, `No method ${method}`);
    }
  };
}
