/** Another address for a test's own listener on 127.0.0.1: it leads there, but does not count as loopback. */
export const beyondLoopback = (address: string) => address.replace("127.0.0.1", "0.0.0.0");
