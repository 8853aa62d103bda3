import type { ServerSettings } from "../config/settings.ts";
import type { Call } from "../protocol/call.ts";
import { BridgeError } from "../protocol/errors.ts";
import { Fields } from "../protocol/json/fields.ts";
import { type Notification, notification, type Reply } from "../protocol/message.ts";
import { ACKNOWLEDGED, type ChangingList, LISTEN } from "../protocol/subscriptions.ts";
import { keepTools } from "../protocol/tool-list.ts";
import { matchesGlob } from "../runtime/glob.ts";
import type { Next, Stage } from "./pipeline.ts";

/** Decides what exists for a caller, and tells those who listen when that changes. */
export class Access {
  #policy: ToolPolicy | undefined;
  /** The open listens, each with the part of its filter that the server agreed to. */
  readonly #listens = new Map<Call, Fields>();

  constructor(tools: ServerSettings["tools"]) {
    this.update(tools);
  }

  /** The stage. */
  readonly decide: Stage = (call, next) => {
    if (call.method === LISTEN) return this.#listen(call, next);
    const policy = this.#policy;
    if (policy && call.method === "tools/call") policy.check(call.params);
    return policy && call.method === "tools/list"
      ? next(call).then((reply) => policy.filter(reply))
      : next(call);
  };

  update(tools: ServerSettings["tools"]): void {
    this.#policy = ToolPolicy.of(tools);
  }

  announce({ filter, method }: ChangingList): void {
    for (const [call, agreed] of this.#listens)
      if (agreed.get(filter) === "true") call.notify(notification(method));
  }

  #listen(call: Call, next: Next): Promise<Reply> {
    const notify = (message: Notification) => {
      if (message.method === ACKNOWLEDGED)
        this.#listens.set(call, message.params.object("notifications") ?? Fields.EMPTY);
      call.notify(message);
    };
    return next({ ...call, notify }).finally(() => this.#listens.delete(call));
  }
}

/** Which of a server's tools its clients may see and call. */
export class ToolPolicy {
  readonly #allow: readonly string[] | undefined;
  readonly #deny: readonly string[];
  /** Cached lists come as the same object again and again. */
  readonly #filtered = new WeakMap<Fields, Reply>();

  private constructor({ allow, deny }: ServerSettings["tools"]) {
    this.#allow = allow;
    this.#deny = deny;
  }

  /** Undefined if the settings allow everything. */
  static of(tools: ServerSettings["tools"]): ToolPolicy | undefined {
    return tools.allow || tools.deny.length > 0 ? new ToolPolicy(tools) : undefined;
  }

  /** Throws unless the params of a `tools/call` name a tool that is allowed. */
  check(params: Fields): void {
    params.refuseLookalikes("name");
    const name = params.string("name");
    if (!this.allows(name)) throw new BridgeError("invalid_params", `Unknown tool: ${name?.slice(0, 200)}`);
  }

  /** A reply to `tools/list`, with only the tools that are allowed. */
  filter(reply: Reply): Reply {
    if (!reply.result) return reply;
    let filtered = this.#filtered.get(reply.result);
    if (!filtered) {
      filtered = {
        result: keepTools(reply.result, (tool) => this.allows(Fields.parse(tool)?.string("name"))),
      };
      this.#filtered.set(reply.result, filtered);
    }
    return filtered;
  }

  allows(name: string | undefined): boolean {
    if (name === undefined) return false;
    const fits = (glob: string) => matchesGlob(glob, name);
    return (this.#allow?.some(fits) ?? true) && !this.#deny.some(fits);
  }
}
