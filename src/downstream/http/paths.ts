import { unescape as percentDecode } from "node:querystring";
import type { Route } from "../../routing/route.ts";

const SSE_PATH = "/sse";

/** What is served at a path. */
export interface Mount {
  readonly route: Route;
  readonly transport: "mcp" | "sse";
  readonly path: string;
}

/** Where each server is: under its name, and a lone one also without. */
export class Paths {
  readonly #mounts = new Map<string, Mount>();

  constructor(base: string, routes: ReadonlyMap<string, Route>) {
    for (const [name, route] of routes) {
      for (const suffix of routes.size === 1
        ? ["", `/${encodeURIComponent(name)}`]
        : [`/${encodeURIComponent(name)}`]) {
        this.#mounts.set(SSE_PATH + suffix, { route, transport: "sse", path: SSE_PATH + suffix });
        this.#mounts.set(base + suffix, { route, transport: "mcp", path: base + suffix });
      }
    }
  }

  find(url: string): Mount | undefined {
    return this.#mounts.get(url) ?? this.#mounts.get(pathOf(url));
  }

  /** The shortest path of a server's main endpoint. */
  of(route: Route): string {
    return (
      [...this.#mounts.values()].find((mount) => mount.route === route && mount.transport === "mcp")?.path ??
      ""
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
