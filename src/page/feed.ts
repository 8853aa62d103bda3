/** Keeps the page's data fresh, by asking the bridge for it once a second while the page is in view. */

import { useEffect, useState } from "preact/hooks";
import type { Focus, Overview } from "../telemetry/activity/overview.ts";

const POLL_MS = 1000;
const PATIENCE_MS = 5000;

export type Feed =
  | { readonly kind: "connecting" }
  | { readonly kind: "live"; readonly overview: Overview }
  /** `overview` is the last that came. */
  | { readonly kind: "lost"; readonly overview: Overview | undefined }
  /** Asking again would only fill the audit log, so it waits for another token. */
  | { readonly kind: "locked"; readonly message: string };

/** Each new `credential` object starts a new attempt, even with the same token. */
export function useFeed(credential: { readonly token: string }, { server, call }: Focus): Feed {
  const [feed, setFeed] = useState<Feed>({ kind: "connecting" });

  useEffect(() => {
    const url = new URL("data", import.meta.url);
    if (server !== undefined) url.searchParams.set("server", server);
    if (call !== undefined) url.searchParams.set("call", call);
    let stopped = false;
    let timer: number | undefined;

    async function poll(): Promise<void> {
      const next = await read(url, credential.token).catch(() => undefined);
      if (stopped) return;
      setFeed((last) => next ?? { kind: "lost", overview: "overview" in last ? last.overview : undefined });
      // A hidden tab gets no animation frames, and so costs the bridge nothing.
      if (next?.kind !== "locked") timer = setTimeout(() => requestAnimationFrame(poll), POLL_MS);
    }
    void poll();
    return () => {
      stopped = true;
      clearTimeout(timer);
    };
  }, [credential, server, call]);

  return feed;
}

async function read(url: URL, token: string): Promise<Feed | undefined> {
  const headers = token ? { authorization: `Bearer ${token}` } : undefined;
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.ok) return { kind: "live", overview: await response.json() };
  if (response.status !== 401 && response.status !== 403) return undefined;
  return { kind: "locked", message: (await response.json()).error.message };
}
