import { PerformanceObserver } from "node:perf_hooks";
import { getHeapSpaceStatistics, setFlagsFromString } from "node:v8";

/** A larger young generation makes calls no faster, and V8 would let it grow to four times this. */
const YOUNG_BYTES = 8 * 1024 * 1024;

/**
 * Suits the collector to a program whose objects die with their call. A shebang cannot pass flags
 * everywhere.
 */
export function tuneHeap(): void {
  // A burst of slow calls would otherwise have all later ones allocated in the old generation.
  setFlagsFromString("--no-allocation-site-pretenuring");
  const observer = new PerformanceObserver(() => {
    const young = getHeapSpaceStatistics().find(({ space_name }) => space_name === "new_space");
    if (!young || young.space_size < YOUNG_BYTES) return;
    setFlagsFromString("--semi-space-growth-factor=1");
    observer.disconnect();
  });
  observer.observe({ entryTypes: ["gc"] });
}
