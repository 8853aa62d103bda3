import type { Call, LegacyClient } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { EMPTY_REPLY, type Reply } from "../../protocol/message.ts";
import { checkLogLevel } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import { restamped } from "../../protocol/subscriptions.ts";
import { legacyError, legacyResult } from "../../protocol/translate/to-legacy.ts";
import type { Offer } from "../../protocol/translate/to-legacy-handshake.ts";
import type { Scope } from "../../runtime/scope.ts";
import { drive } from "./driver.ts";
import type { Audience } from "./question-relay.ts";
import type { Requester } from "./requester.ts";
import { Subscriptions } from "./subscriptions.ts";
import { LegacyTasks } from "./tasks.ts";
import { ToolShapes } from "./tool-shapes.ts";

/** A legacy server sends all its log messages until a level is set, and a modern one none. */
const DEFAULT_LOG_LEVEL = toJson("debug");

/** What each of a legacy client's requests turns into, once the handshake is done. */
export class Methods {
  readonly #requester: Requester;
  readonly #client: LegacyClient;
  readonly #session: Scope;
  readonly #subscriptions: Subscriptions;
  readonly #tools: ToolShapes;
  #tasks: LegacyTasks | undefined;

  constructor(requester: Requester, client: LegacyClient, offer: Offer, session: Scope) {
    this.#requester = requester;
    this.#client = client;
    this.#session = session;
    this.#subscriptions = new Subscriptions(requester, client, offer, session);
    this.#tools = new ToolShapes(requester, offer.tasks);
    if (offer.logging) requester.logLevel = DEFAULT_LOG_LEVEL;
  }

  get hasTasks(): boolean {
    return Boolean(this.#tasks?.size);
  }

  get awaitedTasks(): number {
    return this.#tasks?.awaited ?? 0;
  }

  start(): Promise<void> {
    return this.#subscriptions.start();
  }

  serve(request: Call, call: Scope): Reply | Promise<Reply> {
    const { id, method, params } = request;
    const requester = this.#requester;
    switch (method) {
      case "logging/setLevel":
        return this.#setLevel(params);
      case "resources/subscribe":
        return this.#subscriptions.subscribe(params, call).then((reply) => this.#error(method, reply));
      case "resources/unsubscribe":
        return this.#subscriptions.unsubscribe(params, call);
    }
    if (factsOf(method).only === "modern") throw notFound(method);
    if (factsOf(method).aboutTask) return this.#serveTask(request, call);
    if (method === "tools/call" && requester.features.tasks && params.has("task")) {
      return this.#taskTable().create(params, (task, scope) => this.#call(request, task, scope));
    }
    const client = this.#client;
    const stream: Audience = {
      ask: (question, scope) => client.ask(question.method, question.params, scope, id),
      notify: (notification) => client.notify(restamped(notification, id), id),
    };
    return this.#call(request, stream, call);
  }

  async #call({ method, params }: Call, audience: Audience, call: Scope): Promise<Reply> {
    const reply = await drive(this.#requester, method, params, audience, call);
    if (!reply.result) return this.#error(method, reply);
    const result = legacyResult(method, reply.result, this.#requester.features);
    if (method === "tools/list") return { result: this.#tools.list(result) };
    if (method !== "tools/call") return { result };
    if (this.#tools.inDoubt(result)) await this.#tools.learn(call);
    return { result: this.#tools.result(params.string("name"), result) };
  }

  #error(method: string, reply: Reply): Reply {
    return legacyError(method, reply, this.#requester.options.name);
  }

  #setLevel(params: Fields): Reply {
    this.#requester.logLevel = toJson(checkLogLevel(params));
    return EMPTY_REPLY;
  }

  #serveTask(request: Call, call: Scope): Reply | Promise<Reply> {
    const { savedTasks } = this.#requester.options;
    if (!savedTasks || !request.params.has("taskId") || this.#tasks?.holds(request.params))
      return this.#serveOwnTask(request, call);
    return savedTasks.replyTo(request).then((saved) => saved ?? this.#serveOwnTask(request, call));
  }

  #serveOwnTask({ id, method, params }: Call, call: Scope): Reply | Promise<Reply> {
    if (!this.#requester.features.tasks) throw notFound(method);
    const tasks = this.#taskTable();
    switch (method) {
      case "tasks/get":
        return { result: tasks.find(params).describe() };
      case "tasks/result":
        return tasks.find(params).result(id, call);
      case "tasks/list":
        return tasks.list(params);
      case "tasks/cancel": {
        const task = tasks.find(params);
        task.cancel();
        return { result: task.describe() };
      }
      default:
        throw notFound(method);
    }
  }

  #taskTable(): LegacyTasks {
    this.#tasks ??= new LegacyTasks(this.#requester, this.#client, this.#session);
    return this.#tasks;
  }
}

function notFound(method: string): BridgeError {
  return new BridgeError("method_not_found", `This session's revision has no ${method.slice(0, 100)}`);
}
