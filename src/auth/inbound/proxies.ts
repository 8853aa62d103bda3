import { BlockList, isIPv6, type Socket } from "node:net";

const LOOPBACK = ["127.0.0.0/8", "::1"];

const familyOf = (address: string) => (isIPv6(address) ? "ipv6" : "ipv4");

/** Returns a test for whether a connection comes from loopback or one of these addresses and ranges. */
export function trustIn(proxies: readonly string[]): (socket: Socket) => boolean {
  const trusted = new BlockList();
  for (const entry of [...LOOPBACK, ...proxies]) {
    const [address = "", prefix] = entry.split("/");
    if (prefix === undefined) trusted.addAddress(address, familyOf(address));
    else trusted.addSubnet(address, Number.parseInt(prefix, 10), familyOf(address));
  }

  // A check takes microseconds, and a connection carries many requests.
  const verdicts = new WeakMap<Socket, boolean>();
  return (socket) => {
    let verdict = verdicts.get(socket);
    if (verdict === undefined) {
      const address = socket.remoteAddress;
      verdict = address !== undefined && trusted.check(address, familyOf(address));
      verdicts.set(socket, verdict);
    }
    return verdict;
  };
}
