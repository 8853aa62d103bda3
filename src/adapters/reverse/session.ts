import { setImmediate as nextTurn } from "node:timers/promises";
import type { Call, Handler, LegacyClient, LegacyService } from "../../protocol/call.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { EMPTY_REPLY, type Reply } from "../../protocol/message.ts";
import { negotiate } from "../../protocol/revisions.ts";
import { legacyError } from "../../protocol/translate/to-legacy.ts";
import { initializeResult, offerOf } from "../../protocol/translate/to-legacy-handshake.ts";
import { Scope } from "../../runtime/scope.ts";
import { aborted, follow } from "../../runtime/stop.ts";
import { limitCall } from "./driver.ts";
import { Methods } from "./methods.ts";
import { Requester, type ReverseOptions } from "./requester.ts";

const CLOSED = new BridgeError("session_lost", "The session has ended");

/**
 * Serves one legacy client from a modern handler. Its owner sends one `initialize`, and waits for the
 * reply.
 */
export class ReverseSession implements LegacyService {
  readonly #client: LegacyClient;
  readonly #handler: Handler;
  readonly #options: ReverseOptions;
  readonly #scope = new Scope();
  /** Closing cancels the server's tasks, and those requests are the last to end. */
  readonly closed = aborted(this.#scope)
    .then(() => nextTurn())
    .then(() => this.#requester?.settled());
  #requester: Requester | undefined;
  #methods: Methods | undefined;

  constructor(client: LegacyClient, handler: Handler, options: ReverseOptions) {
    this.#client = client;
    this.#handler = handler;
    this.#options = options;
  }

  get busy(): boolean {
    return this.#methods?.hasTasks ?? false;
  }

  get awaitedTasks(): number {
    return this.#methods?.awaitedTasks ?? 0;
  }

  async handle(request: Call): Promise<Reply> {
    if (request.method === "ping") return EMPTY_REPLY;
    const call = new Scope(this.#scope);
    const unfollow = follow(request.signal, call);
    limitCall(call, this.#options);
    try {
      call.throwIfAborted();
      if (request.method === "initialize") return await this.#initialize(request.params, call);
      if (!this.#methods) throw new BridgeError("invalid_request", "The session is not initialised");
      return await this.#methods.serve(request, call);
    } finally {
      unfollow();
      call.release();
    }
  }

  /** A modern server takes no notification from a client, and asks for roots whenever it needs them. */
  notification(): void {}

  close(): void {
    this.#scope.abort(CLOSED);
    this.#methods = undefined;
  }

  async #initialize(params: Fields, call: Scope): Promise<Reply> {
    const { name } = this.#options;
    const revision = negotiate(params.string("protocolVersion"));
    const requester = new Requester(this.#handler, this.#options, this.#client, revision, params);
    this.#requester = requester;
    const reply = await requester.send("server/discover", Fields.EMPTY.with({ _meta: params.meta }), call);
    call.throwIfAborted();
    if (!reply.result) return legacyError("initialize", reply, name);
    const methods = new Methods(
      requester,
      this.#client,
      offerOf(reply.result, requester.features),
      this.#scope,
    );
    await methods.start();
    this.#scope.throwIfAborted();
    this.#methods = methods;
    return { result: initializeResult(reply.result, revision, name) };
  }
}
