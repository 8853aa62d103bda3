import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { unbracketed } from "../../config/address.ts";
import type { OAuthSettings } from "../../config/settings.ts";

const DEFAULT_REDIRECT_URI = "http://127.0.0.1/callback";

/** The end of one authorization request. */
export interface Callback {
  readonly redirectUri: string;
  readonly state: string;
  /** The query of the first redirect that carries `state`. */
  readonly response: Promise<URLSearchParams>;
  /** Takes a redirect's URL that came some other way. False means that it is not this request's. */
  accept(url: string): boolean;
  close(): void;
}

/** Listens on loopback for the browser's redirect (RFC 8252, section 7.3). */
export async function listenForCallback({
  redirectUri = DEFAULT_REDIRECT_URI,
  callbackPort = 0,
}: OAuthSettings): Promise<Callback> {
  const state = randomBytes(24).toString("base64url");
  let deliver: (query: URLSearchParams) => void;
  const response = new Promise<URLSearchParams>((resolve) => {
    deliver = resolve;
  });

  function accept(url: string): boolean {
    const query = URL.parse(url, "http://127.0.0.1")?.searchParams;
    if (query?.get("state") !== state) return false;
    deliver(query);
    return true;
  }

  // Anything else is turned away and the wait goes on, so no web page can end or hijack a login.
  const server = createServer((request, reply) => {
    const accepted = accept(request.url ?? "");
    reply.writeHead(accepted ? 200 : 400, { "Content-Type": "text/plain", Connection: "close" });
    reply.end(accepted ? "mcp-bridge has the answer. You can close this tab.\n" : "No login awaits this.\n");
  });

  // An HTTPS address is a proxy's, which leads to `callbackPort`. Browsers try 127.0.0.1 for localhost.
  const url = new URL(redirectUri);
  const direct = url.protocol === "http:";
  const host = direct && url.hostname !== "localhost" ? unbracketed(url.hostname) : "127.0.0.1";
  const port = direct && url.port ? Number(url.port) : callbackPort;
  await once(server.listen(port, host), "listening").catch((cause: NodeJS.ErrnoException) => {
    const advice = "free it, or change oauth.redirectUri or oauth.callbackPort";
    throw new Error(`port ${port} cannot take the redirect (${cause.code}); ${advice}`, { cause });
  });

  // Providers compare the text, so a URI that is complete is sent as it was written.
  if (direct && !url.port) {
    url.port = String((server.address() as AddressInfo).port);
    redirectUri = url.href;
  }
  return {
    redirectUri,
    state,
    response,
    accept,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
