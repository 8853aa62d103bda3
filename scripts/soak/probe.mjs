// Preloaded into each replica. At SIGWINCH, which the bridge ignores, it logs what the process holds. /metrics cannot: it neither collects
// garbage first, nor sees the timers that are unref'd, as most of the bridge's are.
import { createHook } from "node:async_hooks";
import { readdirSync } from "node:fs";
import { getHeapCodeStatistics, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc");

const timers = new Set();
createHook({
  init: (id, type) => type === "Timeout" && timers.add(id),
  destroy: (id) => timers.delete(id),
}).enable();

process.on("SIGWINCH", () => {
  // The second one frees the buffers of what the first one has freed.
  collect();
  collect();
  // Code goes on being compiled for many minutes, and is no leak.
  const code = getHeapCodeStatistics();
  const { heapUsed, external, rss } = process.memoryUsage();
  const { user, system } = process.cpuUsage();
  const vitals = {
    heap: heapUsed + external - code.code_and_metadata_size - code.bytecode_and_metadata_size,
    rss,
    descriptors: readdirSync("/dev/fd").length,
    timers: timers.size,
    cpuSeconds: (user + system) / 1e6,
  };
  console.error(JSON.stringify({ msg: "vitals", vitals }));
});
