import type { TargetAt } from "../config/settings.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Channel } from "./channel.ts";

export type Target = TargetAt<URL>;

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
  /** Called for each line or event of the server's that is no message. */
  readonly onNoise?: (() => void) | undefined;
}

/** Opens a channel to a server, loading only the libraries that its transport needs. */
export async function dial(target: Target, options: DialOptions): Promise<Channel> {
  if (target.kind === "command") return new (await import("./child.ts")).ChildChannel(target, options);
  if (target.url.protocol.startsWith("ws"))
    return new (await import("./websocket.ts")).WebSocketChannel(target, options);
  return new (await import("./http.ts")).HttpChannel(target, options);
}
