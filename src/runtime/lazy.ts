import { closeSync, openSync } from "node:fs";
import { devNull } from "node:os";
import { BridgeError, TRY_SOON } from "../protocol/errors.ts";

/** Node reads the files of a module side by side, and connections come in meanwhile. */
const SPARE_DESCRIPTORS = 64;

/**
 * Wraps an `import()` that may first run after the start. Node remembers a failed import until the process
 * ends, so one moment without file descriptors would break a feature for good. This begins the import only
 * when there are enough of them, and until then rejects with `overloaded`.
 */
export function lazy<Module>(load: () => Promise<Module>): () => Promise<Module> {
  let loading: Promise<Module> | undefined;
  return async () => {
    if (loading) return loading;
    requireDescriptors();
    loading = load();
    // An error that the module makes as it loads would keep the first caller alive, through its stack trace.
    // V8 does not follow a promise that has a second listener.
    loading.catch(() => {});
    return loading;
  };
}

function requireDescriptors(): void {
  const opened: number[] = [];
  try {
    while (opened.length < SPARE_DESCRIPTORS) opened.push(openSync(devNull, "r"));
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    // A sandbox may forbid opening the device, which says nothing about descriptors.
    if (code !== "EMFILE" && code !== "ENFILE") return;
    const message = "The bridge is out of file descriptors. Raise its limit of open files (ulimit -n)";
    throw new BridgeError("overloaded", message, TRY_SOON, { cause });
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}
