import type { Call } from "../protocol/call.ts";
import type { Reply } from "../protocol/message.ts";
import { type Observed, observe } from "./observe.ts";
import type { Services } from "./services.ts";
import type { Next, Stage } from "./stage.ts";

/** What one endpoint adds to the stages that all have. */
interface Own {
  readonly observed: Observed;
  /** A merged endpoint's servers, under whose names their requests count. */
  readonly memberNamed?: (name: string) => Observed | undefined;
  /** Its own stages, which are access, rate, login and admission, and then its backend. */
  readonly serve: Next;
}

/**
 * Every request of a client passes the same stages once, whatever its era and transport. The rounds and polls that
 * the bridge makes by itself start behind them, at the backend.
 */
export class Pipeline {
  /** It never rejects. */
  readonly handle: Next;
  /** How many requests this replica only relays to another, whose pipeline they pass. */
  relaying = 0;
  readonly #observe: Stage;

  constructor(services: Services, { observed, memberNamed, serve }: Own) {
    this.#observe = observe(observed, services, memberNamed);
    this.handle = compose([this.#observe], serve);
  }

  refuse(call: Call, error: unknown): Promise<Reply> {
    return this.#observe(call, () => Promise.reject(error));
  }

  async carry(request: Promise<void>): Promise<void> {
    this.relaying++;
    await request.finally(() => this.relaying--);
  }
}

export function compose(stages: readonly (Stage | undefined)[], last: Next): Next {
  return stages.reduceRight<Next>((next, stage) => (stage ? (call) => stage(call, next) : next), last);
}
