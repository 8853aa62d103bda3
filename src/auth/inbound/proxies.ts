import type { Socket } from "node:net";
import { inRanges } from "../../config/address.ts";

const LOOPBACK = ["127.0.0.0/8", "::1"];

/** Returns a test for whether a connection comes from loopback or one of these addresses and ranges. */
export function trustIn(proxies: readonly string[]): (socket: Socket) => boolean {
  // It takes milliseconds to make, and most bridges never ask.
  let isTrusted: ReturnType<typeof inRanges> | undefined;

  // A check takes microseconds, and a connection carries many requests.
  const verdicts = new WeakMap<Socket, boolean>();
  return (socket) => {
    let verdict = verdicts.get(socket);
    if (verdict === undefined) {
      const address = socket.remoteAddress;
      isTrusted ??= inRanges([...LOOPBACK, ...proxies]);
      verdict = address !== undefined && isTrusted(address);
      verdicts.set(socket, verdict);
    }
    return verdict;
  };
}
