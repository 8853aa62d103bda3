// A replica for tests to kill and stop. It reports what happens to it to its parent.
import { joinCluster } from "../../src/cluster/join.ts";
import { createLogger } from "../../src/telemetry/log.ts";
import { createMetrics } from "../../src/telemetry/metrics.ts";

const { id, leases, records, relay, check, close } = await joinCluster({
  redis: process.argv[2],
  log: createLogger("silent"),
  metrics: createMetrics(),
});

relay.serve("run", async (payload) => {
  process.send(`ran ${payload}`);
  return payload;
});
relay.serve("listen", (_payload, { message }) => {
  message("listening");
  return new Promise(() => {});
});
process.on("message", (replica) => {
  void relay.send(replica, "listen", "", { signal: new AbortController().signal, message() {} });
});
process.on("disconnect", close);

// A busy machine may miss the first deadline.
for (let attempt = 0; attempt < 100; attempt++) {
  if (
    await check().then(
      () => true,
      () => false,
    )
  )
    break;
  await new Promise((resolve) => setTimeout(resolve, 100));
}
await leases.claim("home", () => process.send("lost"));
await records.keep("home", "kept", 3_600_000);
process.send(id);
