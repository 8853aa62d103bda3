import { Agent, type Dispatcher, fetch, Pool, ProxyAgent } from "undici";
import { basicAuthorization } from "../../config/address.ts";
import { ANY_PROXY, proxyFor } from "../proxy.ts";

/** A call may be silent for hours, so only connecting has a timeout. */
const PATIENT = { headersTimeout: 0, bodyTimeout: 0 };

/** undici's own time for connecting, which it does not apply to a proxy's answer. */
const TUNNEL_MS = 10_000;

class RoutingAgent extends Agent {
  readonly #proxies = new Map<string, ProxyAgent>();

  /** It throws if the proxy cannot be used. */
  override dispatch(options: Dispatcher.DispatchOptions, handler: Dispatcher.DispatchHandler): boolean {
    const url = proxyFor(new URL(String(options.origin)));
    if (!url) return super.dispatch(options, handler);
    const proxy = this.#proxies.get(url.href) ?? agentThrough(url);
    this.#proxies.set(url.href, proxy);
    return proxy.dispatch(options, handler);
  }
}

function agentThrough(proxy: URL): ProxyAgent {
  return new ProxyAgent({
    ...PATIENT,
    uri: proxy.href,
    // undici would leave out a user who has no password.
    token: basicAuthorization(proxy),
    clientFactory: (origin, options) => new Pool(origin, { ...options, headersTimeout: TUNNEL_MS }),
  });
}

const newAgent = (): Dispatcher => (ANY_PROXY ? new RoutingAgent(PATIENT) : new Agent(PATIENT));

/** The process's connections to servers. */
export const callAgent = newAgent();
/**
 * Those that a stream holds for long. undici looks through all of a server's connections for a free one, so among
 * the others, every open session would slow down each call.
 */
export const streamAgent = newAgent();

/** `fetch` through the same proxy and connections. It has no deadline: pass a signal. */
export function httpFetch(url: string | URL, init?: RequestInit): Promise<Response> {
  // Node's types for fetch come from another version of undici.
  const options = { ...init, dispatcher: callAgent } as Parameters<typeof fetch>[1];
  return fetch(url, options) as Promise<unknown> as Promise<Response>;
}
