import { randomBytes } from "node:crypto";
import { standAlone } from "./alone.ts";
import type { Cluster, ClusterOptions } from "./cluster.ts";

/** Resolves at once, even while Redis is down. */
export async function joinCluster({ redis, log, metrics }: ClusterOptions): Promise<Cluster> {
  const id = randomBytes(9).toString("base64url");
  if (redis === undefined) return standAlone(id);
  const { joinRedis } = await import("./redis/join.ts");
  return joinRedis(id, redis, log, metrics);
}
