import { PerformanceObserver } from "node:perf_hooks";
import { getHeapSpaceStatistics, setFlagsFromString } from "node:v8";

const MIB = 1024 * 1024;
/** A larger young generation makes calls no faster, and V8 would let it grow to four times this. */
const YOUNG_BYTES = 8 * MIB;
/**
 * How much the old generation may grow between full collections. Buffers count toward that, but V8 frees
 * young ones only at 32 MiB. With less room, every few large results would cost a full collection.
 */
const ROOM_BYTES = 48 * MIB;

/**
 * Suits the collector to a program whose objects die with their call. A shebang cannot pass flags
 * everywhere. Call this after the start: once a flag has changed, Node compiles its own modules anew.
 */
export function tuneHeap(): void {
  let current = "";
  function tune(): void {
    const spaces = getHeapSpaceStatistics();
    const young = spaces.find(({ space_name }) => space_name === "new_space")?.space_size ?? 0;
    const old = spaces.filter(({ space_name }) => !space_name.startsWith("new_"));
    const oldBytes = old.reduce((sum, { space_used_size }) => sum + space_used_size, 0);
    const flags = [
      // A burst of slow calls would otherwise have all later ones allocated in the old generation.
      "--no-allocation-site-pretenuring",
      `--semi-space-growth-factor=${young < YOUNG_BYTES ? 2 : 1}`,
      // 0 leaves the choice to V8.
      `--heap-growing-percent=${oldBytes < ROOM_BYTES ? 50 * Math.round((2 * ROOM_BYTES) / oldBytes) : 0}`,
    ].join(" ");
    if (flags !== current) setFlagsFromString(flags);
    current = flags;
  }
  tune();
  new PerformanceObserver(tune).observe({ entryTypes: ["gc"] });
}
