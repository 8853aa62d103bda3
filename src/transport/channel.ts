import type { SerializedCookieJar } from "tough-cookie";
import type { BridgeError } from "../protocol/errors.ts";
import type { Fields } from "../protocol/json/fields.ts";
import type { Id, Message } from "../protocol/message.ts";
import type { Logger } from "../telemetry/log.ts";

export type TransportKind = "stdio" | "http" | "sse" | "websocket" | "in-process";

/** One two-way flow of messages, toward a client or a server. It only carries them: `Peer` matches replies to requests. */
export interface Channel {
  readonly kind: TransportKind;
  /** Set if the server has opened no session, so that it can keep nothing from one request to the next. */
  readonly stateless?: boolean;
  /** Begins delivery. It is called once, before any `send`. */
  start(receiver: Receiver): void;
  /** Keeps the order of messages. It never throws: failures go to the receiver, in a later tick. */
  send(message: Message, options?: SendOptions): void;
  /** Asks the server whether it takes these headers on this session. It rejects with the server's refusal. */
  tryHeaders?(forwarded: Forwarded): Promise<Verdict>;
  /** Resolves once everything that the channel held, a process included, is gone. It may be repeated. */
  close(): Promise<void>;
  /** What another process needs to go on with the server's session. Undefined if it cannot, or there is none. */
  saveSession?(): HttpSession | undefined;
  /** Takes the place of the handshake, which another process made with these params. */
  resumeSession?(session: HttpSession, initializeParams: Fields): void;
  /** Closing will not end the server's session. */
  spareSession?(): void;
}

/** A legacy session over Streamable HTTP. It is a stored format. */
export interface HttpSession {
  readonly sessionId: string | undefined;
  readonly revision: string | undefined;
  readonly cookies: SerializedCookieJar | undefined;
}

export interface SendOptions {
  /** The other side's request that this message belongs to, for transports with a stream per request. */
  readonly related?: Id | undefined;
  /** For modern HTTP: `Mcp-Param-*` headers, and an unknown method's `Mcp-Name`. */
  readonly headers?: Readonly<Record<string, string>> | undefined;
  /** Whose request it is, on a modern HTTP connection that serves many callers. Each has its own cookies. */
  readonly caller?: string | undefined;
}

export interface Receiver {
  /** `related` is our own request on whose response stream the message came, if it did. */
  message(message: Message, related?: Id): void;
  /** Our request will get no reply. The channel goes on. */
  failed(id: Id, error: BridgeError): void;
  /** The other side, or a fault, ended the channel. It comes once at most, and nothing follows it. */
  closed(cause: BridgeError): void;
}

const RESPELT_INTEGER = /^"?(\d+)(?:\.0+)?"?$/;

/** One of our own ids, which are integers, as we wrote it. Some peers echo `1` as `"1"` or `1.0`. */
export function ownId(echoed: Id): Id {
  if (!echoed.startsWith('"') && !echoed.includes(".")) return echoed;
  return (RESPELT_INTEGER.exec(echoed)?.[1] ?? echoed) as Id;
}

/** Passes what arrives on a channel to its receiver, and nothing once the channel has ended. */
export class Inbox {
  #receiver: Receiver | undefined;

  get open(): boolean {
    return this.#receiver !== undefined;
  }

  start(receiver: Receiver): void {
    this.#receiver = receiver;
  }

  deliver(message: Message, related?: Id): void {
    this.#receiver?.message(message, related);
  }

  fail(id: Id, error: BridgeError): void {
    this.#receiver?.failed(id, error);
  }

  /** The other side, or a fault, ended the channel. */
  end(cause: BridgeError): void {
    const receiver = this.#receiver;
    this.stop();
    receiver?.closed(cause);
  }

  /** The owner closed the channel, and needs no telling. */
  stop(): void {
    this.#receiver = undefined;
  }
}

/** The bridge's own identity toward a remote server. */
export interface Credentials {
  /** The `Authorization` header to send now, if there is one. */
  authorization(): string | undefined | Promise<string | undefined>;
  /**
   * Deals with a 401 or 403. True means: send the request again. False means: report the status.
   * It may reject, with `login_required` for one, and it must give up after a few attempts.
   */
  recover(refusal: Refusal): Promise<boolean>;
}

/** A client's own identity toward a remote server, in place of `Credentials`. */
export interface Forwarded {
  /** To send now, by lower-case name. */
  headers(): Readonly<Record<string, string | undefined>>;
  /** The error that takes the server's 401 or 403 to the client. */
  denial(status: number, challenge: string | undefined): BridgeError;
}

/** `lost` means that the server knows no such session, at least not by the headers that were tried. */
export type Verdict = "accepted" | "lost" | "no session";

export interface Refusal {
  readonly status: number;
  /** The `WWW-Authenticate` header. */
  readonly challenge: string | undefined;
  /** The `Authorization` header that was refused. */
  readonly sent: string | undefined;
  /** How many times this request has been refused, this time included. */
  readonly attempt: number;
}

export interface DialOptions {
  /** The server's name, for error messages. */
  readonly name: string;
  readonly log: Logger;
  readonly limits: { readonly responseBytes: number; readonly bufferedBytes: number };
  readonly credentials?: Credentials | undefined;
  readonly forwarded?: Forwarded | undefined;
  /** Called for each line or event of the server's that is no message. */
  readonly onNoise?: (() => void) | undefined;
  /** Called when a child has written to stderr, with what gives its last lines. */
  readonly onStderr?: ((lastLines: () => string[]) => void) | undefined;
}
