// A preload that collects garbage whenever stdin has input, and logs the bytes that are still in use.
// It needs --expose-gc, and a program that does not read stdin itself.
process.stdin.unref().on("data", () => {
  // Buffers that one collection finds dead are freed by the next.
  globalThis.gc?.();
  globalThis.gc?.();
  const { heapUsed, external } = process.memoryUsage();
  process.stderr.write(`${JSON.stringify({ msg: "collected", bytes: heapUsed + external })}\n`);
});
