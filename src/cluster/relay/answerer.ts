import { BridgeError } from "../../protocol/errors.ts";
import { ChurnMap } from "../../runtime/collections.ts";
import { Stop } from "../../runtime/stop.ts";
import type { Exchange } from "../cluster.ts";
import type { Carrier } from "./carrier.ts";
import { formatFailure, outcomeUnknown } from "./failures.ts";
import { type Frame, Kind } from "./frames.ts";
import { type LinkUser, RelayLink } from "./link.ts";

type Dispatch = (service: string, payload: string, exchange: Exchange) => Promise<string>;

/** One other replica's requests to this one, for the life of one link. */
export class Answerer implements LinkUser {
  readonly link: RelayLink;
  readonly #dispatch: Dispatch;
  readonly #running = new ChurnMap<number, Stop>();

  constructor(carrier: Carrier, replica: string, number: number, dispatch: Dispatch) {
    this.link = new RelayLink(carrier, replica, number, this);
    this.#dispatch = dispatch;
  }

  frame({ kind, exchange: id, payload }: Frame): void {
    if (kind === Kind.request) void this.#answer(id, payload);
    else this.#abort(id);
  }

  broken(): void {
    for (const id of this.#running.keys()) this.#abort(id);
  }

  async #answer(id: number, request: string): Promise<void> {
    const stop = new Stop();
    this.#running.set(id, stop);
    const split = request.indexOf("\n");
    try {
      const answer = await this.#dispatch(request.slice(0, split), request.slice(split + 1), {
        signal: stop,
        message: (payload) => this.#reply(Kind.message, id, payload),
      });
      this.#reply(Kind.answer, id, answer);
    } catch (error) {
      this.#fail(id, BridgeError.from(error));
    }
    this.#running.delete(id);
  }

  #reply(kind: string, id: number, payload: string): void {
    if (this.link.congested && this.#running.has(id)) {
      this.#fail(id, outcomeUnknown("its messages came faster than they could be carried"));
      this.#abort(id);
    }
    if (this.#running.has(id)) this.link.write({ kind, exchange: id, payload });
  }

  #fail(id: number, error: BridgeError): void {
    if (this.#running.has(id))
      this.link.write({ kind: Kind.failure, exchange: id, payload: formatFailure(error) });
  }

  #abort(id: number): void {
    const stop = this.#running.get(id);
    this.#running.delete(id);
    stop?.abort();
  }
}
