import type { Limits } from "../config/settings.ts";
import type { LegacyService } from "../protocol/call.ts";
import { Quota } from "../runtime/quota.ts";

/**
 * A route's legacy clients whose requests are translated. The route itself sees only their rounds and
 * polls.
 */
export class Translated {
  readonly #services = new Set<LegacyService>();
  readonly #calls: Quota;

  constructor(limits: Limits) {
    this.#calls = new Quota("calls", limits.calls, limits.callsPerCaller);
  }

  get calls(): number {
    return this.#calls.used;
  }

  /** The same service, with its requests counted from start to end. */
  add(caller: string, service: LegacyService): LegacyService {
    this.#services.add(service);
    return {
      get busy() {
        return service.busy;
      },
      request: (request, signal) => {
        if (request.method === "ping") return service.request(request, signal);
        this.#calls.take(caller);
        return service.request(request, signal).finally(() => this.#calls.give(caller));
      },
      notification: (message) => service.notification(message),
      close: () => {
        if (this.#services.delete(service)) service.close();
      },
    };
  }

  close(): void {
    for (const service of this.#services) service.close();
    this.#services.clear();
  }
}
