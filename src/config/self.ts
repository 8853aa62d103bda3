/**
 * Recognises a server that is this very bridge. A copy of a client's file has such an entry, once the client has
 * been pointed at the bridge.
 */

import { realpathSync } from "node:fs";
import { resolve } from "node:path";
import { isLoopback, unbracketed } from "./address.ts";
import type { ServerSettings, Settings } from "./settings.ts";

type Target = ServerSettings["target"];

const EVERY_INTERFACE = ["0.0.0.0", "::"];
const PROGRAM = /(?:^|[\\/=])mcp-bridge(?:$|[@.\\/]|-\d)/;

/** Whether a server's URL leads back to that server: by its own name, a merged endpoint's, or none. */
export function isOwnAddress(
  name: string,
  target: Target,
  { listen, merged }: Pick<Settings, "listen" | "merged">,
): boolean {
  if (target.kind !== "url" || listen === "stdio") return false;
  const { protocol, hostname, port, pathname } = new URL(target.url);
  // The bridge has no TLS, so such a URL is a proxy's or another server's.
  if (protocol === "https:" || protocol === "wss:") return false;
  if (Number(port || 80) !== listen.port || !reaches(unbracketed(hostname), listen.host)) return false;
  const paths = ["", ...[name, ...Object.keys(merged)].map((own) => `/${encodeURIComponent(own)}`)];
  return paths.some((path) => [listen.path + path, `/sse${path}`].includes(pathname.replace(/\/$/, "")));
}

/** Whether it is the bridge's own command, on this same file. */
export function isOwnCommand(target: Target, file: string): boolean {
  if (target.kind !== "command") return false;
  const words = [target.command, ...target.args].flatMap((word) => word.split(/(?<=^--config)=/));
  const named = words.includes("--config")
    ? words[words.indexOf("--config") + 1]
    : target.env.MCP_BRIDGE_CONFIG;
  const isSame = (one: string, other = "") => {
    try {
      return realpathSync(resolve(target.cwd ?? "", one)) === realpathSync(other);
    } catch {
      return false;
    }
  };
  // With a server of its own it is an ordinary server that borrows the file's other keys.
  if (named === undefined || words.includes("--upstream") || !isSame(named, file)) return false;
  return words.some((word) => PROGRAM.test(word) || isSame(word, process.argv[1]));
}

/** Another server may have the same port on another address, as one behind a sidecar does on loopback. */
function reaches(host: string, bound: string): boolean {
  if (host === bound) return true;
  if (!isLoopback(host)) return false;
  return EVERY_INTERFACE.includes(bound) || (isLoopback(bound) && [host, bound].includes("localhost"));
}
