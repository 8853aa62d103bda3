/**
 * The stage for a server that wants a login. Until the caller has one, the bridge answers in the server's
 * place, with the one tool `connect`. Calling that, or anything else, asks the person to open a link, and the
 * call goes on after the login.
 */

import type { LoginLink, PersonalLogins } from "../../auth/oauth/logins.ts";
import type { Timeouts } from "../../config/settings.ts";
import type { Call, LegacyClient, LegacyService } from "../../protocol/call.ts";
import { BridgeError, Code } from "../../protocol/errors.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { codeOf, failed, type Notification, notification, type Reply } from "../../protocol/message.ts";
import { factsOf } from "../../protocol/methods.ts";
import { ELICIT } from "../../protocol/questions.ts";
import { isLegacyRevision, LEGACY } from "../../protocol/revisions.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";
import {
  ACKNOWLEDGED,
  CHANGING_LISTS,
  type ChangingList,
  filterOf,
  LISTEN,
} from "../../protocol/subscriptions.ts";
import { CONNECT } from "../../protocol/tool-list.ts";
import { Scope } from "../../runtime/scope.ts";
import { aborted, follow, Stop } from "../../runtime/stop.ts";
import { continues } from "../admit.ts";
import { type Next, replyOf, type Stage } from "../stage.ts";
import { DeferredSession } from "./deferred-session.ts";
import { LoginWatch, POLL_MS } from "./login-watch.ts";
import { emptyReply, LOGIN_STATE, standInReply, toolText } from "./stand-in.ts";

/** How long one round of a modern call waits: well under the minute after which clients give up. */
const ROUND_MS = 30_000;
const NO_SUCH_TOOL = /unknown tool|tool \W{0,2}connect\W{0,2} not found/i;
/** Stands for a reply until the login is there and the call can go on. */
const LOGGED_IN: Reply = { result: Fields.of({ loggedIn: true }) };

export class LoginStage {
  readonly #server: string;
  readonly #logins: PersonalLogins;
  readonly #admit: Stage;
  readonly #timeouts: Pick<Timeouts, "parkMs">;
  readonly #watch: LoginWatch;
  readonly #records = new WeakMap<LegacyClient, SessionRecord>();

  /** The stage stands ahead of the tool policy, which must not hide `connect`. So it applies `admit` itself. */
  constructor(server: string, logins: PersonalLogins, admit: Stage, timeouts: Pick<Timeouts, "parkMs">) {
    this.#server = server;
    this.#logins = logins;
    this.#admit = admit;
    this.#timeouts = timeouts;
    this.#watch = new LoginWatch(logins);
  }

  readonly stage: Stage = async (call, next) => {
    if (call.method === "initialize") return next(call);
    if (call.method === LISTEN && !call.session) return this.#listen(call, next);
    const waiting = !call.session && LOGIN_STATE.exec(call.params.string("requestState") ?? "");
    if (!waiting) {
      const reply = await this.#try(call, next);
      if (reply) return reply;
    }
    const reply = await this.#admit(call, (admitted) =>
      waiting ? this.#resume(admitted, waiting) : this.#standIn(admitted),
    );
    if (reply !== LOGGED_IN) return reply;
    if (callsConnect(call)) return this.#connected(call);
    return next({
      ...call,
      params: call.params.with({ inputResponses: undefined, requestState: undefined }),
    });
  };

  /** A legacy client's session, which `open` serves from the first request that can reach the server. */
  async openSession(
    client: LegacyClient,
    record: SessionRecord,
    open: () => Promise<LegacyService>,
  ): Promise<LegacyService> {
    const ready = () => this.#logins.ready(client.caller);
    const deferred = new DeferredSession(client, record, { server: this.#server, ready, open });
    this.#records.set(client, record);
    const unwatch = await this.#watch.watch(client.caller.name, () =>
      announce(CHANGING_LISTS, (message) => client.notify(message)),
    );
    void deferred.closed.then(unwatch);
    return deferred;
  }

  /** The server's reply. There is none if the call has not run for want of a login. */
  async #try(call: Call, next: Next): Promise<Reply | undefined> {
    const ready = this.#logins.ready(call.caller);
    if (ready !== true && !(await ready)) return undefined;
    const reply = await replyOf(next, call);
    if (reply.failure?.reason === "login_required" && reply.failure.retryable) return undefined;
    // A client may not have read the new list yet. A server may also have a `connect` of its own.
    if (callsConnect(call) && NO_SUCH_TOOL.test((reply.error ?? reply.result).json))
      return this.#connected(call);
    return (codeOf(reply) === Code.methodNotFound && emptyReply(call)) || reply;
  }

  async #standIn(call: Call): Promise<Reply> {
    const { client } = call;
    // After a reload or a restart, a session opens at its next request. Only an open one hears of the login.
    if (client && !this.#records.has(client))
      await call.session?.handle({ ...call, method: "ping", params: Fields.EMPTY }).catch(failed);
    const reply = standInReply(call, this.#server);
    if (reply) {
      if (client) this.#records.get(client)?.note(call);
      return reply;
    }
    const before = await this.#logins.digest(call.caller.name);
    const link = await this.#logins.invite(call.caller);
    if (!link) return LOGGED_IN;
    if (!takesUrlQuestion(call))
      return this.#refuse(call, `Open ${link.url} to log in, and then try again.`, link);

    const question = Fields.of({
      mode: "url",
      url: link.url,
      message: `Log in to ${this.#server} to go on.`,
    });
    if (!client) return inputRequired(`mcp-bridge-login.${link.id}.${before}`, question);
    const elicitationId = toJson(link.id);
    const answer = await this.#ask(client, call, question.with({ elicitationId }));
    if (answer.result?.string("action") !== "accept") return this.#declined(call);
    const outcome = await this.#awaitLogin(call, link.id, before, Number.POSITIVE_INFINITY);
    call.notify(notification("notifications/elicitation/complete", Fields.EMPTY.with({ elicitationId })));
    return outcome ?? this.#declined(call);
  }

  /** A client may leave without a word, and must not hold its call and its session for ever. */
  async #ask(client: LegacyClient, call: Call, question: Fields): Promise<Reply> {
    const { parkMs } = this.#timeouts;
    const asking = new Scope();
    const unfollow = follow(call.signal, asking);
    const late = `${this.#server} needs a login, and the client did not answer within ${parkMs} ms (timeouts.parkMs)`;
    asking.after(parkMs, () => asking.abort(new BridgeError("timeout", late)));
    const answer = await client.ask(ELICIT, question, asking, call.id);
    unfollow();
    asking.release();
    asking.throwIfAborted();
    return answer;
  }

  /** A modern call's later round. Its state needs no seal: a forged one changes only how long its sender waits. */
  async #resume(call: Call, [state, linkId = "", before = ""]: RegExpExecArray): Promise<Reply> {
    const action = call.params.object("inputResponses")?.object(CONNECT)?.string("action");
    if (action !== undefined && action !== "accept") return this.#declined(call);
    return (await this.#awaitLogin(call, linkId, before, ROUND_MS)) ?? inputRequired(state);
  }

  /** Undefined if the link is still open after `ms`. */
  async #awaitLogin(call: Call, linkId: string, before: string, ms: number): Promise<Reply | undefined> {
    const waiting = new Scope();
    const unfollow = follow(call.signal, waiting);
    try {
      for (const end = performance.now() + ms; performance.now() < end; await waiting.sleep(POLL_MS)) {
        // A link closes after its login is stored, so it is read first.
        const open = await this.#logins.isOpen(linkId);
        const digest = await this.#logins.digest(call.caller.name);
        if (digest !== "" && digest !== before) return LOGGED_IN;
        if (!open)
          return this.#refuse(call, "The login failed, or its link expired. Try again for a new link.");
      }
      return undefined;
    } finally {
      unfollow();
    }
  }

  /** A listen hears of each login and logout. One that begins without a login reaches the server after it. */
  async #listen(call: Call, next: Next): Promise<Reply> {
    const filter = call.params.object("notifications") ?? Fields.EMPTY;
    const wanted = CHANGING_LISTS.filter((list) => filter.get(list.filter) === "true");
    let agreed: Fields | undefined;
    let changed = new Stop();
    const notify = (message: Notification) => {
      if (message.method !== ACKNOWLEDGED || !agreed) call.notify(message);
      if (message.method === ACKNOWLEDGED) agreed ??= message.params.object("notifications");
    };
    const unwatch = await this.#watch.watch(call.caller.name, () => {
      announce(
        wanted.filter((list) => agreed?.has(list.filter)),
        call.notify,
      );
      changed.abort();
    });
    try {
      for (; ; changed = new Stop()) {
        const params = agreed ? call.params.with({ notifications: agreed }) : call.params;
        const reply = await this.#try({ ...call, params, notify }, next);
        // A logout cuts the stream from the server, and the listen goes on without it.
        if (reply && (reply.result || (await this.#logins.ready(call.caller)))) return reply;
        const ended = await this.#admit(call, async ({ signal }) => {
          notify(notification(ACKNOWLEDGED, Fields.of({ notifications: filterOf(wanted, []) })));
          await Promise.race([aborted(changed), aborted(signal)]);
          signal.throwIfAborted();
          return LOGGED_IN;
        });
        if (ended !== LOGGED_IN) return ended;
      }
    } finally {
      unwatch();
    }
  }

  #connected(call: Call): Reply {
    return toolText(call, `You are logged in to ${this.#server}, and its tools are available.`);
  }

  #declined(call: Call): Reply {
    return this.#refuse(call, "The user did not open the page for it.");
  }

  /** A tool's result reaches the model, which can pass a link on. A request for a task cannot take one. */
  #refuse(call: Call, advice: string, link?: LoginLink): Reply {
    const message = `${this.#server} needs a login. ${advice}`;
    if (call.method === "tools/call" && !call.params.has("task")) return toolText(call, message, true);
    return failed(
      new BridgeError("login_required", message, { retryable: true, data: link && { url: link.url } }),
    );
  }
}

function callsConnect({ method, params }: Call): boolean {
  return method === "tools/call" && params.string("name") === CONNECT;
}

/** A later round has a state of its own, which the question's would replace. */
function takesUrlQuestion(call: Call): boolean {
  const { method, revision, profile } = call;
  const hasUrlMode = !isLegacyRevision(revision) || LEGACY[revision].urlElicitation;
  return profile.url && hasUrlMode && factsOf(method).mayAsk && !continues(call);
}

function inputRequired(requestState: string, params?: Fields): Reply {
  const inputRequests = params && Fields.of({ [CONNECT]: Fields.of({ method: ELICIT, params }) });
  return { result: Fields.of({ resultType: "input_required", inputRequests, requestState }) };
}

function announce(lists: readonly ChangingList[], notify: (message: Notification) => void): void {
  for (const { method } of lists) notify(notification(method));
}
