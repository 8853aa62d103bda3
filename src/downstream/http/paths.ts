import { unescape as percentDecode } from "node:querystring";
import type { Endpoint } from "../../routing/endpoint.ts";

const SSE_PATH = "/sse";

/** What is served at a path. */
export interface Mount {
  readonly endpoint: Endpoint;
  readonly transport: "mcp" | "sse";
  readonly path: string;
}

/** Where each server is: under its name, and a lone one also without. */
export class Paths {
  readonly #mounts = new Map<string, Mount>();

  constructor(base: string, endpoints: ReadonlyMap<string, Endpoint>) {
    for (const [name, endpoint] of endpoints) {
      for (const suffix of endpoints.size === 1
        ? ["", `/${encodeURIComponent(name)}`]
        : [`/${encodeURIComponent(name)}`]) {
        this.#mounts.set(SSE_PATH + suffix, { endpoint, transport: "sse", path: SSE_PATH + suffix });
        this.#mounts.set(base + suffix, { endpoint, transport: "mcp", path: base + suffix });
      }
    }
  }

  find(url: string): Mount | undefined {
    return this.#mounts.get(url) ?? this.#mounts.get(pathOf(url));
  }

  /** The shortest path of a server's main endpoint. */
  of(endpoint: Endpoint): string {
    return (
      [...this.#mounts.values()].find((mount) => mount.endpoint === endpoint && mount.transport === "mcp")
        ?.path ?? ""
    );
  }
}

/**
 * A request's path with no query or trailing slash, and escaped in the one way that
 * `encodeURIComponent` has.
 */
export function pathOf(url: string): string {
  const path = url.split("?", 1).join().replace(/\/$/, "");
  return path.replace(/[^/]+/g, (segment) => encodeURIComponent(percentDecode(segment)));
}
