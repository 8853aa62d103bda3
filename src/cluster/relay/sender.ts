import { BridgeError, CANCELLED } from "../../protocol/errors.ts";
import { ChurnMap } from "../../runtime/collections.ts";
import type { Exchange } from "../cluster.ts";
import type { Carrier } from "./carrier.ts";
import { outcomeUnknown, ownerLost, parseFailure } from "./failures.ts";
import { type Frame, Kind } from "./frames.ts";
import { type LinkUser, RelayLink } from "./link.ts";

interface Outgoing {
  readonly exchange: Exchange;
  readonly cancel: () => void;
  readonly resolve: (answer: string) => void;
  readonly reject: (error: BridgeError) => void;
  /** Its payload until the link opens, and then the position at which it ends in the stream. */
  progress: string | number;
}

/** This replica's requests to one other, for the life of one link. */
export class RelaySender implements LinkUser {
  readonly link: RelayLink;
  readonly #carrier: Carrier;
  readonly #requests = new ChurnMap<number, Outgoing>();
  #lastId = 0;

  constructor(carrier: Carrier, replica: string, number: number) {
    this.#carrier = carrier;
    this.link = new RelayLink(carrier, replica, number, this);
    this.link.dial().catch((error) => {
      for (const id of this.#requests.keys()) this.#take(id)?.reject(BridgeError.from(error));
      this.link.close("it could not be reached");
    });
  }

  send(service: string, payload: string, exchange: Exchange): Promise<string> {
    if (this.link.congested) {
      const message = "The replica that owns this request is too far behind";
      return Promise.reject(new BridgeError("overloaded", message, { retryable: true }));
    }
    return new Promise((resolve, reject) => {
      const id = ++this.#lastId;
      const cancel = () => this.#abandon(id, CANCELLED);
      const request = { exchange, cancel, resolve, reject, progress: `${service}\n${payload}` };
      this.#requests.set(id, request);
      exchange.signal.addEventListener("abort", cancel);
      if (this.link.state === "open") this.#write(id, request);
    });
  }

  opened(): void {
    for (const [id, request] of this.#requests) this.#write(id, request);
  }

  frame({ kind, exchange: id, payload }: Frame): void {
    try {
      if (kind === Kind.message) this.#requests.get(id)?.exchange.message(payload);
      else if (kind === Kind.answer) this.#take(id)?.resolve(payload);
      else this.#take(id)?.reject(parseFailure(payload));
    } catch (error) {
      this.#abandon(id, BridgeError.from(error));
    }
  }

  broken(cause: string, reached: number): void {
    const outage = this.#carrier.error;
    const unsent = outage ?? ownerLost(cause);
    const unknown = outcomeUnknown(outage?.message ?? cause);
    for (const [id, { progress }] of this.#requests) {
      this.#take(id)?.reject(typeof progress === "number" && progress <= reached ? unknown : unsent);
    }
  }

  #write(id: number, request: Outgoing): void {
    if (typeof request.progress === "number") return;
    request.progress = this.link.write({ kind: Kind.request, exchange: id, payload: request.progress });
  }

  #abandon(id: number, error: BridgeError): void {
    const request = this.#take(id);
    if (typeof request?.progress === "number")
      this.link.write({ kind: Kind.cancel, exchange: id, payload: "" });
    request?.reject(error);
  }

  #take(id: number): Outgoing | undefined {
    const request = this.#requests.get(id);
    this.#requests.delete(id);
    request?.exchange.signal.removeEventListener("abort", request.cancel);
    return request;
  }
}
