// Preloaded into each replica. At SIGWINCH, which the bridge ignores, it logs what the process holds. /metrics cannot: it neither collects
// garbage first, nor sees the timers that are unref'd, as most of the bridge's are.
import { createHook } from "node:async_hooks";
import { readdirSync } from "node:fs";
import { getHeapCodeStatistics, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc");

const timers = new Map();
createHook({
  init: (id, type, _trigger, timer) => type === "Timeout" && timers.set(id, timer),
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
    // The text of its callback says whose a timer is.
    timers: Array.from(timers.values(), (timer) =>
      String(timer._onTimeout).replace(/\s+/g, " ").slice(0, 100),
    ),
    cpuSeconds: (user + system) / 1e6,
  };
  console.error(JSON.stringify({ msg: "vitals", vitals }));
});
