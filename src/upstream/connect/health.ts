import { variesByCaller } from "../../config/server.ts";
import { BridgeError, serverFault } from "../../protocol/errors.ts";
import { within } from "../../runtime/deadline.ts";
import { deniesAccess } from "../../transport/http-client/status.ts";
import { startsOnDemand } from "../context.ts";
import type { ServerParts } from "../sessions/session.ts";

/** A result stands this long, so that polling cannot flood a server or restart it in a loop. */
const FRESH_MS = 1000;
const ANSWER_MS = 3000;

/**
 * Says whether a server answers. It starts one that is down, since no call will come while it is not
 * ready.
 */
export class Health {
  readonly #parts: ServerParts;
  #check: Promise<string | undefined> | undefined;

  constructor(parts: ServerParts) {
    this.#parts = parts;
  }

  /** What is wrong, or undefined if nothing is. */
  async fault(): Promise<string | undefined> {
    this.#check ??= this.#run()
      .then(
        () => undefined,
        (error) => BridgeError.from(error).message,
      )
      .finally(() => setTimeout(() => this.#forget(), FRESH_MS).unref());
    const checked = await within(
      ANSWER_MS,
      this.#check.then((fault) => ({ fault })),
    );
    return checked
      ? checked.fault
      : serverFault(this.#parts.context.name, "timeout", "has not answered yet").message;
  }

  #forget(): void {
    this.#check = undefined;
  }

  async #run(): Promise<void> {
    const { context, connector, limiter } = this.#parts;
    const pulse = connector.pulse();
    if (pulse) {
      const { failure } = await pulse;
      if (failure && !(variesByCaller(context.settings.target) && isAboutLogin(failure))) throw failure;
      return;
    }
    if (startsOnDemand(context)) return;
    if (limiter.size > 0) throw serverFault(context.name, "upstream_unavailable", "is starting");
    await connector.inspect();
  }
}

/** Where each caller has credentials of its own, such a failure is one caller's, and the server is well. */
function isAboutLogin({ reason, status, details }: BridgeError): boolean {
  return reason === "login_required" || deniesAccess(Number(details.data?.status ?? status));
}
