import { tokenCaller } from "../../auth/inbound/caller-names.ts";
import { OwnLogins } from "../../auth/oauth/caller/own-logins.ts";
import { TokenExchange } from "../../auth/oauth/caller/token-exchange.ts";
import { loginRequired } from "../../auth/oauth/failure.ts";
import type { Logins } from "../../auth/oauth/logins.ts";
import { type BrowserUse, SharedLogin } from "../../auth/oauth/shared-login.ts";
import type { VaultOptions } from "../../auth/oauth/storage/vault.ts";
import type { ServerSettings } from "../../config/settings.ts";
import { filledFor } from "../../config/target.ts";
import { LOCAL_CALLER } from "../../protocol/call.ts";
import type { BridgeError } from "../../protocol/errors.ts";
import type { Services } from "../services.ts";
import type { Stage } from "../stage.ts";
import { LoginStage } from "./login-stage.ts";

/** What a route needs for the identity that its server sees. */
export interface RouteLogin {
  /** Unset for a server that is not remote, or that has `forwardHeaders`. */
  readonly logins?: Logins;
  /** The same, if each caller logs in for itself. */
  readonly own?: OwnLogins;
  /** For the route's pipeline, ahead of the tool policy. */
  readonly stages: readonly Stage[];
  /** Set if the stages must also see a legacy session open, which may happen with no request of the client's. */
  readonly openSession?: LoginStage["openSession"];
  /** Set if the login is shared. An endpoint that merges servers puts it ahead of the route, to list `connect`. */
  readonly shared?: LoginStage;
}

/** What a login needs of its route. */
interface RouteHooks {
  readonly admit: Stage;
  /** Ends a caller's connections to the server, or with `undefined` everybody's. */
  readonly disconnect: (caller: string | undefined, why: BridgeError) => void;
}

export function vaultOptionsFor(
  name: string,
  url: URL,
  { oauth }: ServerSettings,
  services: Services,
): VaultOptions {
  const { cluster, log } = services;
  const { credentialsKey } = services.settings;
  return {
    name,
    url,
    oauth: {
      ...oauth,
      // A server must not be able to name the place to which callers' JWTs are sent. A reload may change it.
      get issuer() {
        return (
          oauth.issuer ?? (oauth.grant === "token_exchange" ? services.settings.auth.jwt?.issuer : undefined)
        );
      },
    },
    cluster,
    credentialsKey,
    log: log.child({ server: name }),
  };
}

export function routeLoginFor(
  name: string,
  settings: ServerSettings,
  services: Services,
  { admit, disconnect }: RouteHooks,
): RouteLogin {
  const { target, oauth } = settings;
  if (target.kind !== "url" || settings.forwardHeaders) return { stages: [] };
  const loggedOut = (caller: string | undefined) =>
    disconnect(caller, loginRequired({ name, caller }, new Error("it has been logged out")));
  const options = { ...vaultOptionsFor(name, new URL(target.url), settings, services), loggedOut };

  if (oauth.grant === "token_exchange") {
    const logins = new TokenExchange(options);
    const presentJwt: Stage = (call, next) => {
      const ready = logins.ready(call.caller);
      return ready === true ? next(call) : ready.then(() => next(call));
    };
    return {
      logins,
      stages: [presentJwt],
      async openSession({ caller }, _record, open) {
        await logins.ready(caller);
        return open();
      },
    };
  }
  if (oauth.identity === "caller") {
    const logins = new OwnLogins({
      ...options,
      publicUrl: services.settings.publicUrl,
      headersFor: (caller) => filledFor(caller, target.headers),
      hasToken: (caller) =>
        Object.keys(services.settings.auth.tokens).some((name) => tokenCaller(name) === caller),
    });
    const login = new LoginStage(name, logins, admit, services.settings.timeouts);
    return {
      logins,
      own: logins,
      stages: [login.stage],
      openSession: (...args) => login.openSession(...args),
    };
  }
  const logins = new SharedLogin(options, filledFor(LOCAL_CALLER, target.headers), browserUse(services));
  return { logins, stages: [], shared: new LoginStage(name, logins, admit, services.settings.timeouts) };
}

function browserUse({ settings }: Services): BrowserUse {
  if (settings.listen !== "stdio") return "never";
  // A merged list must not open a tab for each server.
  return settings.merges.size > 0 ? "on-connect" : "at-once";
}
