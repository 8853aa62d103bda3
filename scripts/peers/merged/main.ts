// Tries a merged endpoint on real servers and clients, and prints the figures of docs/performance.md.

import { fileURLToPath } from "node:url";
import { install } from "../install.ts";
import { runInSandbox } from "../sandbox.ts";

install();
const {
  stdout,
  stderr,
  code = 0,
} = await runInSandbox(fileURLToPath(new URL("trial.ts", import.meta.url))).catch((error) => error);
console.log(stdout);
if (code !== 0) console.error(stderr.slice(-2000));
process.exitCode = code === 0 ? 0 : 1;
