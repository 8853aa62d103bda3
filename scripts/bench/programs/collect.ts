// A preload that collects garbage on SIGUSR2 and logs the bytes that are still in use. Needs --expose-gc.
process.on("SIGUSR2", () => {
  // Buffers that one collection finds dead are freed by the next.
  globalThis.gc?.();
  globalThis.gc?.();
  const { heapUsed, external } = process.memoryUsage();
  process.stderr.write(`${JSON.stringify({ msg: "collected", bytes: heapUsed + external })}\n`);
});
