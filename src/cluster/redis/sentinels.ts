/**
 * Asks the Sentinels where the primary is. The library's own Sentinel client queues commands during a failover
 * and sends them again after it, which could run a relayed call twice.
 */

import { setTimeout as sleep } from "node:timers/promises";
import type { RedisClientType } from "@keyv/redis";
import type { Monitored } from "../../config/redis.ts";
import { clientFor, connect, describeFailure } from "./client.ts";

const POLL_MS = 250;

/** Where a Sentinel says that the primary is. Each failover has a higher epoch than the one before. */
export interface Primary {
  readonly url: string;
  readonly epoch: number;
}

interface Follower {
  /** The newest word among the Sentinels that answer. It is repeated at each poll. */
  found(primary: Primary): void;
  /** No Sentinel answers. */
  lost(cause: string): void;
}

/** Polls all the Sentinels, until the function that it returns is called. */
export function followPrimary(monitored: Monitored, follower: Follower): () => void {
  const answers = new Map<RedisClientType, Primary>();
  const failed = new Set<RedisClientType>();
  let following = true;

  function heard(sentinel: RedisClientType, primary: Primary): void {
    failed.delete(sentinel);
    answers.set(sentinel, primary);
    if (following) follower.found([...answers.values()].reduce((a, b) => (b.epoch > a.epoch ? b : a)));
  }

  function missed(sentinel: RedisClientType, cause: unknown): void {
    answers.delete(sentinel);
    failed.add(sentinel);
    if (following && failed.size === monitored.sentinels.length)
      follower.lost(`no Sentinel says where "${monitored.name}" is: ${describeFailure(cause)}`);
  }

  async function poll(sentinel: RedisClientType): Promise<void> {
    while (following) {
      try {
        if (!sentinel.isReady) await new Promise((ready) => sentinel.once("ready", ready));
        heard(sentinel, await ask(sentinel, monitored));
      } catch (error) {
        missed(sentinel, error);
      }
      await sleep(POLL_MS, undefined, { ref: false });
    }
  }

  const sockets = monitored.sentinels.map((url) => {
    const sentinel = clientFor(url);
    sentinel.on("error", (error) => missed(sentinel, error));
    void poll(sentinel);
    return connect(sentinel);
  });
  return () => {
    following = false;
    for (const socket of sockets) socket.disconnect();
  };
}

async function ask(sentinel: RedisClientType, { name, urlAt }: Monitored): Promise<Primary> {
  // Until a failover is complete, the first reply has the new epoch but still the old address.
  const [fields, [host, port]] = await Promise.all([
    sentinel.sendCommand<string[]>(["SENTINEL", "MASTER", name]),
    sentinel.sendCommand<[string, string]>(["SENTINEL", "GET-MASTER-ADDR-BY-NAME", name]),
  ]);
  return { url: urlAt(host, port), epoch: Number(fields[fields.indexOf("config-epoch") + 1]) };
}
