import type { Signal } from "../runtime/stop.ts";
import type { Fields } from "./json/fields.ts";
import type { Id, Notification, Reply } from "./message.ts";
import type { Profile } from "./profile.ts";
import type { Era } from "./revisions.ts";

/** Who sends a request. Sessions, limits and handles belong to the name. */
export interface Caller {
  readonly name: string;
  /** What the caller's JWT says. Empty for any other kind of caller. */
  readonly claims: Readonly<Record<string, unknown>>;
  /** That JWT. */
  readonly token?: string;
  /** Set toward a server with `forwardHeaders`. The name may then be that of a seat. */
  readonly credential?: Credential | undefined;
}

/** The headers that a client has for a server which authenticates by itself. They never enter a log. */
export interface Credential {
  /** The caller that sent them, as `auth` names it. */
  readonly holder: string;
  readonly headers: Readonly<Record<string, string | undefined>>;
  /** A secret digest of those two, and the name of the seat that it stands for. */
  readonly key: string;
  readonly seat: string;
}

/** The caller's name as `auth` gave it, which stays the same when a forwarded token is refreshed. */
export function holderOf({ name, credential }: Caller): string {
  return credential?.holder ?? name;
}

/** The name of a credential's sender: the one that `auth` gave it, or else one that is a digest of its headers. */
export function senderOf({ holder, seat }: Credential): string {
  return holder === LOCAL_CALLER ? seat : holder;
}

export function bytesOf({ headers }: Credential): number {
  return Object.values(headers).reduce((sum, value = "") => sum + value.length, 0);
}

export function callerNamed(name: string): Caller {
  return { name, claims: {} };
}

/** The caller of every request when no authentication is configured, and its name. */
export const LOCAL_CALLER = "local";
export const ANONYMOUS = callerNamed(LOCAL_CALLER);

/** One request on its way through the bridge. */
export interface Call {
  /** The id that the client gave it. It is `null` for the bridge's own rounds and polls. */
  readonly id: Id;
  readonly method: string;
  /** With the modern `_meta`, which has been checked, unless the call has a `session`. */
  readonly params: Fields;
  readonly caller: Caller;
  /** The revision, era and capabilities of the client behind the call. */
  readonly revision: string;
  readonly era: Era;
  readonly profile: Profile;
  /** What serves a legacy client's request in place of the backend: its pipe, or its translation. */
  readonly session?: Handler | undefined;
  /** Set on a merged endpoint, which notes here the server that it has sent the request to. */
  readonly routed?: { server: string | undefined };
  /** Set on a relayed call whose session is on this replica, so that no other could serve it. */
  readonly pinned?: boolean;
  /** That legacy client, for a stage that has a question of its own. */
  readonly client?: LegacyClient | undefined;
  /**
   * The request's `Mcp-Param-*` headers by lower-case name, and an unknown method's `Mcp-Name`. Set only if it
   * came over modern HTTP.
   */
  readonly mirrored?: Readonly<Record<string, string>> | undefined;
  /** Aborts when the client has left. It may outlive the call, so remove your listeners. */
  readonly signal: Signal;
  /** Takes progress, log messages and a listen's notifications. The edge sets `subscriptionId`. */
  readonly notify: (notification: Notification) => void;
}

/** The interface between the layers. To throw or reject is the same as to reply `failed(error)`. */
export interface Handler {
  handle(call: Call): Promise<Reply>;
}

/** A legacy client, as the session that serves it sees it. */
export interface LegacyClient {
  readonly caller: Caller;
  /** Whether it can be reached outside a request. A client on Streamable HTTP need not open a stream. */
  readonly hasStream: boolean;
  /** When its stream closed, if it has sent nothing since. Such a client has probably left. */
  readonly leftAt: number | undefined;
  /** Whether it is on this machine, with no proxy in between. Known only on Streamable HTTP. */
  readonly loopback: boolean | undefined;
  /**
   * Sends it a request, on the stream of its own request `related` if that is still open. It is `guessed` if
   * the question may be about another of its requests.
   */
  ask(method: string, params: Fields, signal: Signal, related?: Id, guessed?: boolean): Promise<Reply>;
  notify(notification: Notification, related?: Id): void;
  /** Ends its session, which closes the `LegacyService`. */
  end(): void;
}

/** Serves one legacy client, from its `initialize` on: the direct pipe, or the translation. */
export interface LegacyService extends Handler {
  /** It holds a task, so its session must not end as idle. */
  readonly busy: boolean;
  /** How many of its tasks have an outcome that the client has yet to fetch from this replica. A drain waits for them. */
  readonly awaitedTasks: number;
  /** Resolves once it has been closed, and has told its server all that it had to. */
  readonly closed: Promise<void>;
  notification(notification: Notification): void;
  close(): void;
}
