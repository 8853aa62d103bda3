import { type Dispatcher, EnvHttpProxyAgent, fetch } from "undici";

/** The process's connections to servers. A call may be silent for hours, so only connecting has a timeout. */
export const agent: Dispatcher = new EnvHttpProxyAgent({
  headersTimeout: 0,
  bodyTimeout: 0,
  // Otherwise it reads the environment again for each request.
  noProxy: process.env.no_proxy ?? process.env.NO_PROXY ?? "",
});

/** `fetch` through the same proxy and connections. It has no deadline: pass a signal. */
export function httpFetch(url: string | URL, init?: RequestInit): Promise<Response> {
  // Node's types for fetch come from another version of undici.
  const options = { ...init, dispatcher: agent } as Parameters<typeof fetch>[1];
  return fetch(url, options) as Promise<unknown> as Promise<Response>;
}
