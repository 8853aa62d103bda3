import { ServerTask } from "../../adapters/forward/server-task.ts";
import { type Completions, type Visitor, visitAndRerun } from "../../adapters/forward/url-elicitation.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import {
  CANCELLED_REPLY,
  LOG_MESSAGE,
  type Notification,
  type Reply,
  TASK_STATUS,
} from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { ELICIT, type Question } from "../../protocol/questions.ts";
import type { Signal } from "../../runtime/stop.ts";
import type { TerminalQuestions } from "./questions.ts";
import { statusText } from "./result.ts";
import { type CommandSession, resultOf } from "./session.ts";

const CANCEL = Fields.of({ action: "cancel" });
/** How often a task is offered a poll. It keeps to its server's own interval. */
const POLL_MS = 250;

/** One call, with all that the server sends on its way: progress, questions, a task, and pages to visit first. */
export class ToolCall {
  readonly #session: CommandSession;
  readonly #questions: TerminalQuestions;
  readonly #completions: Completions = new Set();

  constructor(session: CommandSession, questions: TerminalQuestions) {
    this.#session = session;
    this.#questions = questions;
    session.peer.events = {
      request: async (request, signal) =>
        request.method === ELICIT ? { result: await this.#answer(request, signal) } : session.reply(request),
      notification: (message) => this.#hear(message),
    };
  }

  async run(tool: Fields, args: Fields): Promise<Fields> {
    const { capabilities, profile, scope } = this.#session;
    const support = tool.object("execution")?.string("taskSupport");
    // Only a task says how it is going, so one is asked for wherever it may be.
    const asTask = support === "required" || (support === "optional" && capabilities.has("tasks"));
    const params = Fields.of({
      name: tool.string("name"),
      arguments: args,
      task: asTask ? {} : undefined,
      _meta: { progressToken: 1 },
    });
    const send = async () => {
      const reply = await this.#session.request("tools/call", params);
      const task = asTask ? reply.result?.object("task") : undefined;
      return task ? this.#follow(task) : reply;
    };
    const visitor: Visitor = {
      method: "tools/call",
      profile,
      outcome: undefined,
      ask: (visits) => Promise.all(visits.map((visit) => this.#questions.answer(visit, scope))),
      resending() {},
    };
    const done = send().then((reply) => visitAndRerun(visitor, reply, this.#completions, send));
    // Neither a task nor a wait for a page ends by itself when the command does.
    const reply = (await scope.wait(done)) ?? CANCELLED_REPLY;
    const needed = reply.error?.object("data")?.object("requiredCapabilities");
    if (needed?.has("sampling")) throw new Error("The tool needs sampling, and there is no model to sample.");
    if (needed?.has("roots"))
      throw new Error("The tool needs roots. Give it roots with --roots file:///PATH");
    return resultOf(reply);
  }

  #follow(created: Fields): Promise<Reply> {
    const { peer, capabilities, scope, settings } = this.#session;
    const context = { name: settings.main ?? "", timeouts: settings.timeouts };
    return new Promise((resolve) => {
      const task = new ServerTask({ context, peer, capabilities, nextPoll: 0 }, created, {
        holding() {},
        changed: () => this.#report(task.status),
        finished(reply) {
          clearInterval(polls);
          scope.removeEventListener("abort", cancel);
          resolve(
            reply.result ? { result: reply.result.withMeta({ [Meta.relatedTask]: undefined }) } : reply,
          );
        },
      });
      const polls = setInterval(() => task.refresh(), POLL_MS);
      const cancel = () => task.cancel();
      scope.addEventListener("abort", cancel);
      this.#report(created);
      task.follow();
    });
  }

  /** With no answer, the server hears "cancel" first, so that it takes neither an error nor silence for consent. */
  async #answer(question: Question, withdrawn: Signal): Promise<Fields> {
    try {
      return await this.#questions.answer(question, withdrawn);
    } catch (error) {
      const { scope, screen } = this.#session;
      if (!withdrawn.aborted) setImmediate(() => scope.abort(BridgeError.from(error)));
      else if (!scope.aborted) screen.say("The server no longer waits for an answer.");
      return CANCEL;
    }
  }

  #hear(message: Notification): void {
    const { method, params } = message;
    const text = statusText(message);
    if (text) this.#session.screen[method === LOG_MESSAGE ? "say" : "status"](text);
    else if (method === TASK_STATUS) this.#report(params);
    else if (method === "notifications/elicitation/complete")
      for (const hear of this.#completions) hear(params.string("elicitationId") ?? "");
  }

  #report(task: Fields): void {
    const message = task.string("statusMessage");
    if (message && task.string("status") === "working") this.#session.screen.status(message);
  }
}
