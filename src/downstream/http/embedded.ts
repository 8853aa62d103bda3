/** Requests that an application's own HTTP server hands to the bridge. */

import type { IncomingMessage, ServerResponse } from "node:http";
import { Readable } from "node:stream";
import { isLoopback } from "../../config/address.ts";
import { BridgeError } from "../../protocol/errors.ts";
import type { HttpHandler } from "./handler.ts";
import { lastResponse, webSocketsOnly } from "./upgrade.ts";

/** What Express and the like add to a request. */
type AppRequest = IncomingMessage & { readonly originalUrl?: string; readonly body?: unknown };

/** The application chooses what comes before the bridge's own part of a path. */
const PREFIX =
  /^(?!\/\.well-known\/)[^?]*?(?=\/(?:(?:mcp|sse|readyz|ui)(?:\/[^/?]+)?|healthz|metrics)\/?(?:\?|$))/;

const EXPOSED = new BridgeError(
  "forbidden",
  "This request came from beyond loopback, and the bridge has no authentication. Set auth.tokens, auth.jwt or auth.anonymous",
);

export class Embedded {
  readonly #handler: HttpHandler;
  readonly #loopbackOnly: boolean;

  constructor(handler: HttpHandler, loopbackOnly: boolean) {
    this.#handler = handler;
    this.#loopbackOnly = loopbackOnly;
  }

  serve(request: AppRequest, response: ServerResponse): void {
    if (this.#admits(request)) this.#handler.serve(asSent(request), response);
    else this.#handler.refuse(response, EXPOSED);
  }

  readonly upgrade = webSocketsOnly((request, socket, head) => {
    if (this.#admits(request)) void this.#handler.serveWebSocket(asSent(request), socket, head);
    else this.#handler.refuse(lastResponse(request, socket), EXPOSED);
  });

  /** A Unix socket has no address, and is as local as loopback. */
  #admits({ socket: { localAddress } }: IncomingMessage): boolean {
    return !this.#loopbackOnly || localAddress === undefined || isLoopback(localAddress);
  }
}

/** The request under the bridge's own path, and with its body again if the application has read that. */
function asSent(request: AppRequest): IncomingMessage {
  const { method, rawHeaders, socket, body } = request;
  const url = (request.originalUrl ?? request.url ?? "").replace(PREFIX, "");
  if (!request.readableEnded) return Object.assign(request, { url });
  const bytes = Buffer.from(
    typeof body === "string" || Buffer.isBuffer(body) ? body : JSON.stringify(body ?? null),
  );
  const headers = { ...request.headers, "content-encoding": undefined };
  // It has all of a request that the bridge reads.
  return Object.assign(Readable.from([bytes]), {
    url,
    method,
    headers,
    rawHeaders,
    socket,
  }) as IncomingMessage;
}
