import { ServerTask } from "../../adapters/forward/server-task.ts";
import { type Completions, type Visitor, visitAndRerun } from "../../adapters/forward/url-elicitation.ts";
import { mayName } from "../../adapters/merge/member.ts";
import { CALL, CALL_READ_ONLY, SEARCH } from "../../adapters/merge/search.ts";
import { ConfigError } from "../../config/error.ts";
import { prefixOf } from "../../config/merged.ts";
import type { Settings } from "../../config/settings.ts";
import { letters, nearest } from "../../config/spelling.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { CANCELLED_REPLY, LOG_MESSAGE, type Notification, type Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { ELICIT, type Question } from "../../protocol/questions.ts";
import type { Signal } from "../../runtime/stop.ts";
import { Questions } from "./questions.ts";
import { resultText, statusText } from "./result.ts";
import { argumentsFor, jsonIn, suggestion } from "./schema.ts";
import { resultOf, Session, type ToolList, unlisted } from "./session.ts";

const CANCEL = Fields.of({ action: "cancel" });
/** How often a task is offered a poll. It keeps to its server's own interval. */
const POLL_MS = 250;

export interface CallOptions {
  readonly args?: string;
  readonly answer?: readonly string[];
  readonly json?: boolean;
}

/** Calls a tool, prints its result, and returns the exit code. `words` are its name, and then each `key=value`. */
export function call(
  settings: Settings,
  [name = "", ...words]: readonly string[],
  options: CallOptions,
): Promise<number> {
  const pairs = pairsIn(words);
  const given = objectIn("--args", options.args ?? "{}");
  const answers = (options.answer ?? []).map((text) => objectIn("--answer", text));
  const needed = narrowedTo(name, settings);
  const [server, ...others] = needed.servers.keys();
  const asker =
    others.length > 0 || server === "default" ? `The server of ${name}` : `The server "${server}"`;

  return Session.run(needed, async (session) => {
    const { screen } = session;
    const tool = findTool(name, await session.listTools());
    const args = argumentsFor(tool, given, pairs);
    const questions = new Questions(screen, asker, answers);
    const result = await new ToolCall(session, questions).run(tool, args).finally(() => questions.close());
    const failed = result.get("isError") === "true";
    if (options.json) screen.printJson(result.json);
    else if (failed) screen.say(resultText(result) || "The tool failed, and gave no reason.");
    else screen.print(resultText(result));
    return failed ? 1 : 0;
  });
}

/** One call, with all that the server sends on its way: progress, questions, a task, and pages to visit first. */
class ToolCall {
  readonly #session: Session;
  readonly #questions: Questions;
  readonly #completions: Completions = new Set();

  constructor(session: Session, questions: Questions) {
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
    else if (method === "notifications/tasks/status") this.#report(params);
    else if (method === "notifications/elicitation/complete")
      for (const hear of this.#completions) hear(params.string("elicitationId") ?? "");
  }

  #report(task: Fields): void {
    const message = task.string("statusMessage");
    if (message && task.string("status") === "working") this.#session.screen.status(message);
  }
}

/** The settings without the servers that cannot have this tool, so that those are neither started nor waited for. */
function narrowedTo(name: string, settings: Settings): Settings {
  const { main = "", merges } = settings;
  const merge = merges.get(main);
  if (!merge || (merge.search && [SEARCH, CALL, CALL_READ_ONLY].includes(name))) return settings;
  const owners = [...settings.servers].filter(([server, own]) =>
    mayName({ prefix: prefixOf(server, own) }, name),
  );
  // With no owner the name is misspelt, and any server may have what was meant.
  const servers = owners.length > 0 ? new Map(owners) : settings.servers;
  return { ...settings, servers, merges: new Map([[main, { servers: [...servers.keys()], search: false }]]) };
}

function findTool(name: string, { tools, missing }: ToolList): Fields {
  const tool = tools.find((tool) => tool.string("name") === name);
  if (tool) return tool;
  const names = tools.map((tool) => tool.string("name") ?? "");
  // A merged endpoint puts the server's name in front.
  const meant = nearest(name, names) ?? names.find((other) => letters(other).endsWith(letters(name)));
  const advice =
    missing.length > 0 ? ` ${unlisted(missing)}` : suggestion(meant) || " mcp-bridge tools lists them.";
  throw new BridgeError("invalid_params", `There is no tool "${name}".${advice}`);
}

/** The texts that were given for each key. */
function pairsIn(words: readonly string[]): Map<string, string[]> {
  const pairs = new Map<string, string[]>();
  words.forEach((word, at) => {
    const [, key, text = ""] = /^([^=]+)=(.*)$/s.exec(word) ?? [];
    if (!key) throw new ConfigError(`Argument ${at + 1} must be key=value. A server's command goes after --`);
    pairs.set(key, [...(pairs.get(key) ?? []), text]);
  });
  return pairs;
}

function objectIn(flag: string, text: string): Fields {
  const object = Fields.parse(jsonIn(text));
  if (!object) throw new ConfigError(`${flag} must be a JSON object`);
  return object;
}
