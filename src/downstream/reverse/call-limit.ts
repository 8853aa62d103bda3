import { BridgeError } from "../../protocol/errors.ts";
import type { ReverseOptions } from "./options.ts";
import type { Scope } from "./scope.ts";

/** Aborts a call once it has run for `callMs`, questions and polling included. */
export function limitCall(call: Scope, { name, timeouts: { callMs } }: ReverseOptions): void {
  call.after(callMs, () => {
    const message = `The call to "${name}" did not finish within ${callMs} ms (timeouts.callMs)`;
    call.abort(new BridgeError("timeout", message));
  });
}
