import { PerformanceObserver } from "node:perf_hooks";
import { getHeapSpaceStatistics, setFlagsFromString } from "node:v8";

/**
 * How much the old generation may grow between full collections. Buffers count toward that, but V8 frees
 * young ones only at 32 MiB. With less room, every few large messages would cost a full collection.
 */
const ROOM_BYTES = 48 * 1024 * 1024;

/**
 * Suits the collector to a program whose objects die with their call. A shebang cannot pass flags
 * everywhere. Call this after the start: once a flag has changed, Node compiles its own modules anew.
 */
export function tuneHeap(): void {
  // A burst of slow calls would otherwise have all later ones allocated in the old generation.
  setFlagsFromString("--no-allocation-site-pretenuring");
  let current: number | undefined;
  // V8 takes the room as a part of the heap, so it is worked out again after each collection.
  function keepRoom(): void {
    const old = getHeapSpaceStatistics().filter(({ space_name }) => !space_name.startsWith("new_"));
    const oldBytes = old.reduce((sum, { space_used_size }) => sum + space_used_size, 0);
    // 0 leaves the choice to V8.
    const percent = oldBytes < ROOM_BYTES ? 50 * Math.round((2 * ROOM_BYTES) / oldBytes) : 0;
    if (percent !== current) setFlagsFromString(`--heap-growing-percent=${percent}`);
    current = percent;
  }
  keepRoom();
  new PerformanceObserver(keepRoom).observe({ entryTypes: ["gc"] });
}
