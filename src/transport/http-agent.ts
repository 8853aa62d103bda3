import { Agent, type Dispatcher, fetch, ProxyAgent } from "undici";
import { PROXIES, proxyFor } from "./proxy.ts";

/** A call may be silent for hours, so only connecting has a timeout. */
const PATIENT = { headersTimeout: 0, bodyTimeout: 0 };

class RoutingAgent extends Agent {
  readonly #proxies = new Map(PROXIES.map((uri) => [uri, new ProxyAgent({ ...PATIENT, uri })]));

  override dispatch(options: Dispatcher.DispatchOptions, handler: Dispatcher.DispatchHandler): boolean {
    const uri = proxyFor(new URL(String(options.origin)));
    const proxy = uri && this.#proxies.get(uri);
    return proxy ? proxy.dispatch(options, handler) : super.dispatch(options, handler);
  }
}

/** The process's connections to servers. */
export const agent: Dispatcher = new RoutingAgent(PATIENT);

/** `fetch` through the same proxy and connections. It has no deadline: pass a signal. */
export function httpFetch(url: string | URL, init?: RequestInit): Promise<Response> {
  // Node's types for fetch come from another version of undici.
  const options = { ...init, dispatcher: agent } as Parameters<typeof fetch>[1];
  return fetch(url, options) as Promise<unknown> as Promise<Response>;
}
