import type { BridgeError } from "../../protocol/errors.ts";

/** Moves packets between replicas: in order, never twice, but perhaps late or not at all. */
export interface Carrier {
  /** Why nothing can be sent at the moment. */
  readonly error: BridgeError | undefined;
  listen(recipient: Recipient): void;
  /** Whether anyone was listening. If it rejects, the packet may or may not arrive. */
  send(to: string, header: Header, body: string): Promise<boolean>;
  /** Like `send`, but waits for a replica that may only be reconnecting: false means that it is dead. */
  knock(to: string, header: Header): Promise<boolean>;
}

export interface Recipient {
  receive(from: string, header: Header, body: Buffer): void;
  /** Packets have probably been lost. */
  cut(): void;
}

/** `link` is the number of the link at the recipient's end. At the other end it has the opposite sign. */
export type Header =
  | { readonly kind: "open"; readonly link: number }
  | {
      readonly kind: "data";
      readonly link: number;
      /** How many bytes the sender has sent before this packet, and how many it has received. */
      readonly offset: number;
      readonly received: number;
      /** The sender's clock, and the latest reading of the recipient's that it has seen, if any. */
      readonly clock: number;
      readonly echo: number | undefined;
    }
  /** Without `received`, the sender no longer knows the link. */
  | { readonly kind: "close"; readonly link: number; readonly received?: number };
