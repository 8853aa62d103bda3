// Waits for what no event announces, however long the machine takes.
import { setTimeout as sleep } from "node:timers/promises";

const PATIENCE_MS = 40_000;

/** The first value that is truthy. */
export async function until<T>(
  look: () => T | Promise<T>,
  fault = (): unknown => new Error(`Waited in vain for ${look}`),
): Promise<T> {
  for (const deadline = performance.now() + PATIENCE_MS; ; await sleep(15)) {
    const value = await look();
    if (value) return value;
    if (performance.now() > deadline) throw fault();
  }
}

/** The value of the first attempt that does not throw. */
export async function eventually<T>(attempt: () => T | Promise<T>): Promise<T> {
  let fault: unknown;
  async function look() {
    try {
      return { value: await attempt() };
    } catch (error) {
      fault = error;
    }
  }
  return (await until(look, () => fault)).value;
}
