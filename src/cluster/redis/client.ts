import { isIP } from "node:net";
import { createClient, type RedisClientType } from "@keyv/redis";
import { unbracketed } from "../../config/address.ts";

/** A silent socket may lead nowhere any more, as after a failover, and is replaced. */
const SILENCE_MS = 5000;

/** A client that reconnects for ever, and neither queues nor replays commands meanwhile. */
export function clientFor(url: string): RedisClientType {
  const socket = {
    connectTimeout: SILENCE_MS,
    socketTimeout: SILENCE_MS,
    reconnectStrategy: (attempts: number) => Math.min(50 * attempts, 250),
  };
  try {
    const { protocol, hostname } = new URL(url);
    // The library sends no name in the TLS handshake, and hosted services route by it.
    const named = protocol === "rediss:" && !isIP(unbracketed(hostname));
    return createClient({
      url,
      socket: named ? { ...socket, tls: true, servername: hostname } : socket,
      disableOfflineQueue: true,
      // It would need a right of its own.
      disableClientInfo: true,
    });
  } catch {
    // The library's error carries the URL, and so the password.
    throw new Error("The Redis URL is not of the form redis[s]://[[user]:password@]host[:port][/database]");
  }
}

export interface Dialled {
  disconnect(): void;
}

/** Starts to connect. Failures are the client's "error" events. */
export function connect(client: RedisClientType): Dialled {
  let dialling = true;
  let wanted = true;
  // `destroy` would miss a socket that is still being dialled, and that would keep the process alive.
  const update = (nowDialling: boolean) => {
    dialling = nowDialling;
    if (!wanted && !dialling && client.isOpen) client.destroy();
  };
  client.on("reconnecting", () => update(true));
  client.on("connect", () => update(false));
  client.on("error", () => update(false));
  client.connect().catch(() => {});
  return {
    disconnect() {
      wanted = false;
      update(dialling);
    },
  };
}

/** Whether the node is no primary any more. After a failover it may stay up, and keep its sockets. */
export function isDemoted(cause: unknown): boolean {
  return /\bREADONLY\b/.test(describeFailure(cause));
}

/** A failure in words that are safe to show. */
export function describeFailure(cause: unknown): string {
  if (cause instanceof AggregateError) return describeFailure(cause.errors[0]);
  // Redis quotes the arguments of a command that it does not know, and those of AUTH are the password.
  return (cause instanceof Error ? cause.message : String(cause)).replace(/, with args .*/s, "");
}
