/** The OAuth documents of a server with `forwardHeaders`. Its clients look for them on the bridge's origin. */

import { fetchDocument } from "../../auth/fetch-document.ts";
import { BridgeError, serverFault } from "../../protocol/errors.ts";
import type { Endpoint } from "../../routing/endpoint.ts";
import type { Paths } from "./router.ts";

/** A document's path, and the path that it is about. No segment can lead out of it, even where a proxy decodes slashes. */
export const WELL_KNOWN = /^(?!.*%(?:2F|5C|25))(\/\.well-known\/oauth-[a-z-]+)((?:\/(?!\.)[\w.~%-]+)*)$/;

/** `path` fits `WELL_KNOWN`. Undefined if no server has the document. */
export async function serversDocument(
  path: string,
  paths: Paths,
  endpoints: Iterable<Endpoint>,
): Promise<unknown> {
  const [, document = "", about = ""] = WELL_KNOWN.exec(path) ?? [];
  const forwarding = [...endpoints].filter((endpoint) => endpoint.forwarding);
  // A path that names no server can only be about a lone one.
  const named = paths.find(about)?.endpoint;
  const endpoint = named ?? (forwarding.length === 1 ? forwarding[0] : undefined);
  if (!endpoint?.forwarding) return undefined;
  const { url } = endpoint.forwarding;
  // The server may have the document under its public path, under its own, or under none.
  for (const suffix of new Set(named ? [about, url.pathname.replace(/\/$/, ""), ""] : [about])) {
    const response = await fetchDocument(new URL(document + suffix, url), { redirect: "manual" }).catch(
      (error) => {
        throw serverFault(
          endpoint.name,
          "upstream_unavailable",
          `gave no document: ${BridgeError.from(error).message}`,
        );
      },
    );
    if (response.ok) return response.json().catch(() => undefined);
  }
  return undefined;
}
