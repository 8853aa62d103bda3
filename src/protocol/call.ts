import type { Signal } from "../runtime/stop.ts";
import type { Fields } from "./json/fields.ts";
import type { Id, Notification, Reply, Request } from "./message.ts";
import type { Profile } from "./profile.ts";
import type { Era } from "./revisions.ts";

/** The caller of every request when no authentication is configured. */
export const LOCAL_CALLER = "local";

/** One modern request inside the bridge. */
export interface Call {
  readonly method: string;
  /** With the modern `_meta`, which has been checked. */
  readonly params: Fields;
  readonly caller: string;
  readonly profile: Profile;
  /** The era of the client behind the call. */
  readonly era: Era;
  /** The request's `Mcp-Param-*` headers by lower-case name. Set only if it came over modern HTTP. */
  readonly mirrored?: Readonly<Record<string, string>> | undefined;
  /** Aborts when the client has left. It may outlive the call, so remove your listeners. */
  readonly signal: Signal;
  /** Takes progress, log messages and a listen's notifications. The edge sets `subscriptionId`. */
  readonly notify: (notification: Notification) => void;
}

/** The interface between the layers. A rejection stands for the reply `failed(error)`. */
export interface Handler {
  handle(call: Call): Promise<Reply>;
}

/** A legacy client, as the session that serves it sees it. */
export interface LegacyClient {
  readonly caller: string;
  /** Whether it can be reached outside a request. A client on Streamable HTTP need not open a stream. */
  readonly stream: "open" | "gone" | "none";
  /** Sends it a request, on the stream of its own request `related` if that is still open. */
  ask(method: string, params: Fields, signal: Signal, related?: Id): Promise<Reply>;
  notify(notification: Notification, related?: Id): void;
  /** Ends its session, which closes the `LegacyService`. */
  end(): void;
}

/** Serves one legacy client, from its `initialize` on: the direct pipe, or the translation. */
export interface LegacyService {
  /** It holds a task, so its session must not end as idle. */
  readonly busy: boolean;
  /** A rejection stands for the reply `failed(error)`. The signal aborts if the client cancels. */
  request(request: Request, signal: Signal): Promise<Reply>;
  notification(notification: Notification): void;
  close(): void;
}
