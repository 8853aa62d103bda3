// Tries a merged endpoint on real servers and clients, and prints the figures of docs/performance.md.

import { fileURLToPath } from "node:url";
import { install } from "../install.ts";
import { runInSandbox } from "../sandbox.ts";

install();
console.log((await runInSandbox(fileURLToPath(new URL("trial.ts", import.meta.url)))).stdout);
