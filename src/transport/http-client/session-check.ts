import { INITIALIZED, notification, type Request } from "../../protocol/message.ts";
import { within } from "../../runtime/deadline.ts";
import type { Forwarded, Verdict } from "../channel.ts";
import { headerOf } from "./body.ts";
import { HttpRequests } from "./requests.ts";
import { answersOnNewStream } from "./sse.ts";
import { deniesAccess, isSuccess, isTransient, provesSession, saysUnknownSession } from "./status.ts";

/** How long a refused request waits for the verdict. The check itself goes on. */
const VERDICT_MS = 3000;

type Pong = "answered" | "refused" | "unknown session" | "no verdict";

/**
 * Settles whether a legacy server still knows its session, which is in doubt after any refusal: servers
 * report a lost session with all sorts of statuses and words.
 *
 * A ping that is answered clears the doubt. One that is refused proves little, since the server may be
 * down, or want a new token. So the session is lost only if the refusal says so, or if a ping is answered
 * in a trial session while it is refused in this one.
 */
export class SessionCheck {
  /** The request that opened the session. */
  initialize: Request | undefined;
  #verdict: Promise<boolean> | undefined;
  /** The server refuses pings in a new session too, so they tell nothing. */
  #refusesPings = false;

  constructor(private readonly requests: HttpRequests) {}

  /** Requests that are refused at the same time share one check. */
  async lost(): Promise<boolean> {
    if (!this.requests.inSession || this.#refusesPings) return false;
    this.#verdict ??= this.#check().finally(() => {
      this.#verdict = undefined;
    });
    return (await within(VERDICT_MS, this.#verdict)) ?? false;
  }

  /** Pings with other headers than the session's. A refusal of those says nothing about the session itself. */
  async tryHeaders(forwarded: Forwarded): Promise<Verdict> {
    const { requests } = this;
    if (!requests.inSession) return "no session";
    const { outcome, headers, reply } = await requests.ask(requests.newPing(), forwarded);
    if (outcome.kind === "fault") throw outcome.error;
    const status = outcome.kind === "page" ? outcome.status : 200;
    if (deniesAccess(status)) throw forwarded.denial(status, headerOf(headers, "www-authenticate"));
    if (reply ? provesSession(reply) : isSuccess(status)) return "accepted";
    if (isTransient(status)) throw requests.remote.refusal(status, headerOf(headers, "retry-after"));
    return "lost";
  }

  async #check(): Promise<boolean> {
    const { requests } = this;
    const pong = await ping(requests);
    // The second ping rules out an outage that ended just before the trial.
    const lost =
      pong === "unknown session" ||
      (pong === "refused" && (await this.#answersAfresh()) && (await ping(requests)) === "refused");
    if (lost) requests.onExpired();
    return lost;
  }

  async #answersAfresh(): Promise<boolean> {
    const { remote, endpoint } = this.requests;
    if (endpoint) return answersOnNewStream(remote);
    if (!this.initialize || !remote.inbox.open) return false;
    const trial = new HttpRequests(remote);
    const { reply, headers } = await trial.ask(this.initialize);
    if (!reply?.result) return false;
    trial.sessionId = headerOf(headers, "mcp-session-id");
    trial.revision = reply.result.string("protocolVersion");
    await trial.ask(notification(INITIALIZED));
    const pong = await ping(trial);
    this.#refusesPings = pong === "refused";
    await trial.endSession();
    return pong === "answered";
  }
}

async function ping(requests: HttpRequests): Promise<Pong> {
  const request = requests.newPing();
  const { reply, outcome } = await requests.ask(request);
  if (reply && provesSession(reply)) return "answered";
  if (outcome.kind === "fault") return "no verdict";
  if (outcome.kind === "stream") return "refused";
  if (outcome.status === 429) return "no verdict";
  // The answer to a ping that was only accepted comes on the session's stream.
  if (outcome.status === 202 || (requests.endpoint && isSuccess(outcome.status))) return "answered";
  return saysUnknownSession(outcome, request.id) ? "unknown session" : "refused";
}
