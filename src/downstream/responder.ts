import { BridgeError } from "../protocol/errors.ts";
import { formatMessage, formatPieces, type Pieces } from "../protocol/format.ts";
import { failed, type Id, type Message, NULL_ID, type Reply } from "../protocol/message.ts";
import type { Signal } from "../protocol/signal.ts";

export type Headers = Readonly<Record<string, string>>;

/** The response to one HTTP request, on this replica or through the relay. Bodies are byte strings. */
export interface Responder {
  /** Aborts when the client has left. It may outlive the response, so remove your listeners. */
  readonly signal: Signal;
  readonly state: "waiting" | "streaming" | "done";
  /** The whole response, with a JSON body or none. */
  send(status: number, body: Pieces, headers?: Headers): void;
  /** Begins an event stream. */
  open(headers?: Headers): void;
  write(events: string): void;
  end(events?: string): void;
}

export function event(message: Message, id?: string): string {
  return `${id === undefined ? "" : `id: ${id}\n`}event: message\ndata: ${formatMessage(message)}\n\n`;
}

/** Ends a response with a reply, in whichever form it has taken. */
export function conclude(responder: Responder, id: Id, reply: Reply, status: number): void {
  const message: Message = { kind: "response", id, reply };
  if (responder.state === "streaming") responder.end(event(message));
  else responder.send(status, formatPieces(message), reply.failure?.details.headers);
}

export function refuse(responder: Responder, error: unknown, id = NULL_ID): void {
  const failure = BridgeError.from(error);
  // With no id, a 200 would pass for an acknowledgement.
  conclude(responder, id, failed(failure), failure.status === 200 && id === NULL_ID ? 502 : failure.status);
}
