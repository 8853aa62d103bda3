import { fileURLToPath } from "node:url";

/** The settings of one of the official servers. */
export function realServer(name: "everything" | "filesystem" | "memory", ...args: string[]) {
  const main = fileURLToPath(import.meta.resolve(`@modelcontextprotocol/server-${name}/dist/index.js`));
  return { command: process.execPath, args: [main, ...args] };
}
