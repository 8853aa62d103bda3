/**
 * The way from a login link to a stored login. Whoever completes it gives the link's caller the use of
 * their account, so the browser must first prove to be that caller's, and must be the same one at the end:
 *
 *   link ─ proof (a proxy's headers, a sign-in at the JWT issuer, or the token) ─ provider ─ callback
 *
 * A browser that is sent away gets a random cookie, and `state` holds its digest. The sign-in and each
 * server have callbacks of their own, so that no provider can be handed another's code.
 */

import { hash, randomBytes } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import type { Records } from "../../../cluster/cluster.ts";
import type { JwtSettings } from "../../../config/settings.ts";
import { LOCAL_CALLER } from "../../../protocol/call.ts";
import { BridgeError } from "../../../protocol/errors.ts";
import type { Logger } from "../../../telemetry/log.ts";
import type { Authenticator } from "../../inbound/authenticator.ts";
import { planLogin } from "../login.ts";
import { OAuthClient } from "../provider/client.ts";
import { LINK_MS, type Link, Links, PAGES } from "./links.ts";
import type { OwnLogins } from "./own-logins.ts";
import { type Page, sendPage } from "./page.ts";
import { accessTokenFrom, type SignInRequest, signInPage } from "./sign-in.ts";

const FORM_BYTES = 32 * 1024;
const AGAIN = "Call the tool again for a new link.";
const NOTHING_STORED = "Nothing was connected.";

const REFUSALS = {
  unknown: {
    status: 404,
    title: "This link is not valid",
    text: `It is incomplete, or expired long ago. ${AGAIN}`,
  },
  expired: { status: 410, title: "This link has expired", text: `A link lasts ten minutes. ${AGAIN}` },
  longForm: {
    status: 413,
    title: "That token is too long",
    text: `The form takes ${FORM_BYTES / 1024} KiB at most.`,
    asksToken: true,
  },
  used: { status: 410, title: "This link has been used already", text: `A link works once. ${AGAIN}` },
  stranger: {
    status: 403,
    title: "This link is for someone else",
    text: `It would let another caller act as you. ${NOTHING_STORED} Use only the links that your own client shows.`,
  },
  unproved: {
    status: 403,
    title: "This browser is not known",
    text: `The link is for a caller whom a proxy names, so it must be opened through that proxy. ${NOTHING_STORED}`,
  },
  otherBrowser: {
    status: 403,
    title: "This login began in another browser",
    text: `It must end where it began, with cookies allowed. ${NOTHING_STORED} ${AGAIN}`,
  },
  foreignForm: { status: 403, title: "This form came from another site", text: NOTHING_STORED },
  method: { status: 405, title: "This is a page for a browser", text: "Open the link there." },
} satisfies Record<string, Page>;

export interface LoginPagesOptions {
  readonly publicUrl: string;
  readonly authenticator: Pick<Authenticator, "identify" | "holderOf">;
  /** As they are now, since a reload may change them. */
  readonly jwt: () => JwtSettings | undefined;
  readonly loginsOf: (server: string) => OwnLogins | undefined;
  readonly records: Records;
  readonly log: Logger;
}

/** One request about a link that is at the right step for it. */
interface Visit {
  readonly id: string;
  readonly link: Link;
  readonly logins: OwnLogins;
  readonly request: IncomingMessage;
}

export class LoginPages {
  readonly #options: LoginPagesOptions;
  readonly #links: Links;

  constructor(options: LoginPagesOptions) {
    this.#options = options;
    this.#links = new Links(options.records);
  }

  /** Answers the request if it is for one of the pages, and says whether it is. */
  serve(request: IncomingMessage, response: ServerResponse): boolean {
    if (!Object.values(PAGES).some((path) => request.url?.startsWith(path))) return false;
    void this.#answer(request)
      .catch((error) => this.#failure(error))
      .then((page) => sendPage(response, page));
    return true;
  }

  async #answer(request: IncomingMessage): Promise<Page> {
    const { pathname, searchParams: query } = new URL(request.url ?? "", this.#options.publicUrl);
    const isLink = pathname.startsWith(PAGES.link);
    if (request.method !== "GET" && !(isLink && request.method === "POST")) return REFUSALS.method;
    const state = query.get("state") ?? "";
    const id = isLink ? pathname.slice(PAGES.link.length) : state.replace(/\..*/s, "");

    const link = await this.#links.read(id);
    const logins = link && this.#options.loginsOf(link.server);
    if (!link || !logins) return REFUSALS.unknown;
    const isCallback = pathname.startsWith(PAGES.callback);
    if (link.step !== (isCallback ? "authorizing" : "new"))
      return link.step === "new" ? REFUSALS.unknown : REFUSALS.used;
    if (Date.now() >= link.expiresAt) return REFUSALS.expired;

    const visit = { id, link, logins, request };
    if (isLink) return request.method === "GET" ? this.#opened(visit) : this.#tokenEntered(visit);
    const secret = this.#cookieIn(visit);
    if (secret === undefined || stateOf(id, secret) !== state)
      return this.#refuse(link, REFUSALS.otherBrowser);
    if (link.step !== "authorizing") return this.#signedIn(visit, secret, query);
    const expected = link.state === state && pathname === new URL(link.pending.redirectUri).pathname;
    return expected ? this.#authorized(visit, link, query) : this.#refuse(link, REFUSALS.otherBrowser);
  }

  async #opened(visit: Visit): Promise<Page> {
    const { id, link, request } = visit;
    const named = await this.#namedBy(request);
    if (named !== LOCAL_CALLER) return this.#proved(visit, named);
    if (link.proof === "none") return REFUSALS.unproved;
    const jwt = this.#options.jwt();
    if (link.proof === "jwt" && jwt?.clientId !== undefined) {
      const secret = newSecret();
      return {
        redirect: await signInPage(jwt, this.#signInRequest(id, secret)),
        cookie: this.#cookie(id, secret),
      };
    }
    const text = "To show that this link is yours, enter the token that your client sends to the bridge.";
    return { status: 200, title: `Connect to ${link.server}`, text, asksToken: true };
  }

  async #tokenEntered(visit: Visit): Promise<Page> {
    const { origin = this.#options.publicUrl, "content-length": length } = visit.request.headers;
    // Otherwise a link's owner could make a victim's browser enter the owner's token.
    if (origin !== this.#options.publicUrl) return this.#refuse(visit.link, REFUSALS.foreignForm);
    if (!(Number(length) <= FORM_BYTES)) return REFUSALS.longForm;
    const form = new URLSearchParams(await text(visit.request));
    const token = (form.get("token") ?? "").trim().replace(/^bearer +/i, "");
    const holder = await this.#options.authenticator.holderOf(token);
    if (holder) return this.#proved(visit, holder.name);
    return {
      status: 403,
      title: "That token is not valid",
      text: "Check it, and try again.",
      asksToken: true,
    };
  }

  async #signedIn(visit: Visit, secret: string, response: URLSearchParams): Promise<Page> {
    const jwt = this.#options.jwt();
    if (!jwt) return REFUSALS.unknown;
    const token = await accessTokenFrom(jwt, this.#signInRequest(visit.id, secret), response);
    const holder = await this.#options.authenticator.holderOf(token);
    if (holder) return this.#proved(visit, holder.name);
    throw new Error(
      "the sign-in gave an access token that is not for this bridge; check auth.jwt.signInParams",
    );
  }

  /** A stranger does not use the link up, so it still serves its owner. */
  async #proved({ id, link, logins }: Visit, caller: string): Promise<Page> {
    if (caller !== link.caller) return this.#refuse(link, REFUSALS.stranger);
    const { options } = logins;
    const { authority, scope } = await planLogin(options, options.headersFor(caller), logins.vaultOf(caller));
    const secret = newSecret();
    const state = stateOf(id, secret);
    const redirectUri = this.#options.publicUrl + PAGES.callback + encodeURIComponent(link.server);
    const client = new OAuthClient(authority, options.oauth);
    const { url, pending } = await client.requestAuthorization(scope, { redirectUri, state });
    const expiresAt = Date.now() + LINK_MS;
    await this.#links.write(id, { ...link, step: "authorizing", expiresAt, state, authority, pending });
    return { redirect: url, cookie: this.#cookie(id, secret) };
  }

  async #authorized(
    { id, logins }: Visit,
    link: Link & { step: "authorizing" },
    response: URLSearchParams,
  ): Promise<Page> {
    const { state, authority, pending, ...rest } = link;
    const { options } = logins;
    try {
      const grant = await new OAuthClient(authority, options.oauth).redeem(pending, response);
      await logins.save(link.caller, grant);
    } finally {
      await this.#links.write(id, { ...rest, step: "over" });
    }
    options.log.info({ caller: link.caller }, "a caller has logged in");
    const text = "You can close this tab and go back to your client.";
    return { status: 200, title: `Connected to ${link.server}`, text, cookie: this.#cookie(id, "") };
  }

  /** The caller that a proxy's headers make of this request, as they would of a client's. */
  async #namedBy(request: IncomingMessage): Promise<string> {
    try {
      return (await this.#options.authenticator.identify(request)).name;
    } catch {
      return LOCAL_CALLER;
    }
  }

  #signInRequest(id: string, secret: string): SignInRequest {
    const codeVerifier = hash("sha256", `verifier ${secret}`, "base64url");
    return {
      redirectUri: this.#options.publicUrl + PAGES.signedIn,
      state: stateOf(id, secret),
      codeVerifier,
    };
  }

  /** Each link has its own, so that logins in two tabs do not spoil each other. The prefix keeps sibling hosts out. */
  #cookieName(id: string): string {
    return `${this.#secure ? "__Host-" : ""}mcp-bridge-login-${id.slice(0, 8)}`;
  }

  #cookie(id: string, secret: string): string {
    const attributes = `Max-Age=${secret === "" ? 0 : LINK_MS / 1000}; Path=/; HttpOnly; SameSite=Lax`;
    return `${this.#cookieName(id)}=${secret}; ${attributes}${this.#secure ? "; Secure" : ""}`;
  }

  #cookieIn({ id, request }: Visit): string | undefined {
    const prefix = `${this.#cookieName(id)}=`;
    const cookies = request.headers.cookie?.split(/; */) ?? [];
    return cookies.find((cookie) => cookie.startsWith(prefix))?.slice(prefix.length);
  }

  get #secure(): boolean {
    return this.#options.publicUrl.startsWith("https:");
  }

  #refuse({ server, caller }: Link, page: Page & { title: string }): Page {
    this.#options.log.warn(
      { server, caller, why: page.title },
      "refused a browser that came with a caller's login link",
    );
    return page;
  }

  #failure(error: unknown): Page {
    const { message } = BridgeError.from(error);
    this.#options.log.warn(`A caller's login failed: ${message}`);
    return { status: 502, title: "The login failed", text: `The cause: ${message}. ${AGAIN}` };
  }
}

function newSecret(): string {
  return randomBytes(32).toString("base64url");
}

function stateOf(id: string, secret: string): string {
  return `${id}.${hash("sha256", `state ${secret}`, "base64url")}`;
}
