import type { Call } from "../../protocol/call.ts";
import type { Json } from "../../protocol/json/bytes.ts";
import type { Id } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { ChurnMap, ChurnSet } from "../../runtime/collections.ts";

/** One legacy client's requests in flight, on whose streams its server's messages can reach it. */
export class InFlight {
  readonly #ids = new ChurnSet<Id>();
  readonly #byToken = new ChurnMap<Json, Id>();
  #latest: Id | undefined;

  get size(): number {
    return this.#ids.size;
  }

  /** All are one client's, so any will do. The latest is the likeliest to be meant. */
  get any(): Id | undefined {
    return this.#latest ?? this.#ids.first;
  }

  withToken(progressToken: Json | undefined): Id | undefined {
    return progressToken && this.#byToken.get(progressToken);
  }

  add({ id, params }: Call): void {
    const token = params.meta.get(Meta.progressToken);
    if (token) this.#byToken.set(token, id);
    this.#ids.add(id);
    this.#latest = id;
  }

  delete({ id, params }: Call): void {
    const token = params.meta.get(Meta.progressToken);
    if (token && this.#byToken.get(token) === id) this.#byToken.delete(token);
    this.#ids.delete(id);
    if (this.#latest === id) this.#latest = undefined;
  }
}
