import type { Logger } from "../../telemetry/log.ts";
import type { Metrics } from "../../telemetry/metrics.ts";
import type { Cluster } from "../cluster.ts";
import { LinkRelay } from "../relay/relay.ts";
import { Connection } from "./connection.ts";
import { RedisLeases } from "./leases.ts";
import { Post } from "./post.ts";
import { Presence } from "./presence.ts";
import { RedisRecords } from "./records.ts";

export function joinRedis(id: string, url: string, log: Logger, metrics: Metrics): Cluster {
  const connection = new Connection(url, log);
  const presence = new Presence(id, connection);
  const records = new RedisRecords(connection, presence);
  const leases = new RedisLeases(id, connection, presence, log);
  const relay = new LinkRelay(new Post(id, connection, presence, log), metrics);

  presence.start(async () => {
    await leases.renew();
    await records.restore();
  });

  return {
    id,
    shared: true,
    records,
    leases,
    relay,
    vet: () => connection.vet(),
    check: () => connection.check(),
    async close() {
      relay.close();
      leases.close();
      records.close();
      await presence.leave();
    },
  };
}
