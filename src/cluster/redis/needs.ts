// What the bridge needs of a Redis: its mode, and the rights of its user.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import type { RedisClientType } from "@keyv/redis";
import { clientFor, connect, describeFailure } from "./client.ts";
import { channelOf, PREFIX, recordKey } from "./keys.ts";

const TRIAL_MS = "10000";

interface Names {
  readonly key: string;
  readonly channel: string;
}

/** Every command that the bridge or its scripts send, with arguments that try it harmlessly. */
const COMMANDS: Record<string, (names: Names) => string[]> = {
  PING: () => [],
  INFO: () => ["memory"],
  SET: ({ key }) => [key, "1", "PX", TRIAL_MS, "GET"],
  GET: ({ key }) => [key],
  EXISTS: ({ key }) => [key],
  PTTL: ({ key }) => [key],
  GETDEL: ({ key }) => [key],
  DEL: ({ key }) => [key],
  UNLINK: ({ key }) => [key],
  EVAL: ({ key }) => ["return 1", "1", key],
  PUBLISH: ({ channel }) => [channel, ""],
  // The last, since a socket that has subscribed takes no other command.
  SUBSCRIBE: ({ channel }) => [channel],
};

/** The rules of an ACL user that may do just what the bridge does. */
export const ACL_RULES = [
  `~${PREFIX}*`,
  `&${PREFIX}*`,
  ...Object.keys(COMMANDS).map((command) => `+${command.toLowerCase()}`),
];

const CLUSTER =
  "the redis URL leads to Redis Cluster, which is not supported. Use one Redis, or Redis Sentinel";
const SENTINEL = "the redis URL leads to a Sentinel. Write it as redis+sentinel://HOST:PORT/NAME";

/** Why the node cannot be used at all, if so. */
export async function refusalOf(client: RedisClientType): Promise<string | undefined> {
  // HELLO needs no right. A proxy may not know it, and is then taken for one Redis.
  const fields = await client.sendCommand<unknown[]>(["HELLO", "2"]).catch((): unknown[] => []);
  const mode = fields[fields.indexOf("mode") + 1];
  if (mode === "cluster") return CLUSTER;
  return mode === "sentinel" ? SENTINEL : undefined;
}

/** The same, for a URL with a database: there Redis Cluster fails the handshake. */
export function refusalIn(error: unknown): string | undefined {
  return describeFailure(error).includes("not allowed in cluster mode") ? CLUSTER : undefined;
}

/** Whether Redis answered, but would not run a command. */
export function isDenial(error: unknown): boolean {
  return /NOPERM|\bACL\b|user executing the script|unknown (?:redis )?command/i.test(describeFailure(error));
}

/** Tries each command on a socket of its own, and says what Redis denies, if anything. */
export async function missingRights(url: string): Promise<string | undefined> {
  const names = { key: recordKey(randomUUID()), channel: channelOf(randomUUID()) };
  const client = clientFor(url);
  const socket = connect(client);
  const denied: string[] = [];
  try {
    await once(client, "ready");
    for (const [command, argumentsFor] of Object.entries(COMMANDS)) {
      const trial =
        command === "SUBSCRIBE"
          ? client.subscribe(argumentsFor(names), () => {})
          : client.sendCommand([command, ...argumentsFor(names)]);
      await trial.catch((error) => {
        if (!isDenial(error)) throw error;
        denied.push(command + objectOf(error));
      });
    }
  } finally {
    socket.disconnect();
  }
  if (denied.length === 0) return undefined;
  return `it denies ${denied.join(", ")}. The bridge needs Redis 6.2 or later, and the ACL rules ${ACL_RULES.join(" ")}`;
}

/** What a command was denied on, if it is allowed as such. */
function objectOf(denial: unknown): string {
  const [, object] = /to access .*?\b(key|channel)/.exec(describeFailure(denial)) ?? [];
  return object ? ` on the bridge's ${object}s` : "";
}
