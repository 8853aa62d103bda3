/** The keys under `auth`: who may call the bridge. */

import * as v from "valibot";
import { LOCAL_CALLER } from "../../protocol/call.ts";
import { HEADER_NAME } from "../../protocol/mirror.ts";
import { isRange, isSecure } from "../address.ts";
import { dictionary, httpUrl, key, matching, milliseconds, section, text } from "../values.ts";
import { oauthParameters } from "./oauth.ts";

/** One value, or several. */
function oneOrMore<S extends v.GenericSchema<string>>(item: S) {
  const list = v.pipe(v.array(item), v.nonEmpty("must not be empty"));
  return v.lazy((input) => (Array.isArray(input) ? list : item));
}

const scope = matching((scope) => /^[!#-[\]-~]+$/.test(scope), "must be one scope, with no spaces or quotes");

const jwt = v.pipe(
  section({
    issuer: v.pipe(text, v.description("The iss claim that a token must have.")),
    audience: v.pipe(
      oneOrMore(text),
      v.description(
        "The aud claim that a token must have: the bridge's public URL. Of a list, any one will do.",
      ),
    ),
    scopes: key("The scopes that a token must have, all of them.", v.array(scope), []),
    leewayMs: key("How far the issuer's clock may be from the bridge's.", milliseconds(0), 5000),
    allowHttp: key("Allows an issuer or its keys on plain HTTP beyond loopback.", v.boolean(), false),
    jwksUri: key("Where the issuer's keys are. Found from the issuer's metadata by default.", httpUrl),
    clientId: key("The client with which a browser signs in at the issuer, to prove whose it is.", text),
    clientSecret: key("That client's secret, if it has one.", text),
    signInParams: key(
      "Parameters of that sign-in, such as scope. An empty one is left out.",
      oauthParameters("scope", "resource"),
    ),
  }),
  v.check(
    ({ issuer, jwksUri }) => jwksUri !== undefined || v.is(httpUrl, issuer),
    'needs "jwksUri", since its "issuer" is no URL',
  ),
  v.check(({ issuer, jwksUri, clientId, allowHttp }) => {
    // With jwksUri the issuer is only a name, unless browsers sign in there.
    const fetched = [jwksUri ?? issuer, ...(clientId === undefined ? [] : [issuer])];
    return allowHttp || fetched.every((url) => !v.is(httpUrl, url) || isSecure(new URL(url)));
  }, 'is on plain HTTP, where anybody on the network could swap its keys; use https://, or set "allowHttp"'),
);

const token = matching((token) => /^[!-~]+$/.test(token), "must be visible ASCII, not empty, with no spaces");

export const auth = section({
  anonymous: key("Allows listening beyond loopback without authentication.", v.boolean(), false),
  tokens: key(
    "Bearer tokens, by the name of their caller. A list lets a new token overlap with the old.",
    v.pipe(
      dictionary(v.pipe(v.string(), v.nonEmpty("holds a caller without a name")), oneOrMore(token)),
      v.check(
        (tokens) => !Object.hasOwn(tokens, LOCAL_CALLER),
        `must not name a caller "${LOCAL_CALLER}", which stands for nobody in particular`,
      ),
      v.check((tokens) => {
        const all = Object.values(tokens).flatMap((own) => [...new Set([own].flat())]);
        return new Set(all).size === all.length;
      }, "gives two callers the same token; give each its own"),
    ),
    {},
  ),
  admins: key(
    "The callers who may see the page at /ui and the metrics, and use the status command.",
    v.array(matching((name) => name !== LOCAL_CALLER, `must not be "${LOCAL_CALLER}", which anybody can be`)),
    [],
  ),
  jwt: key("Accepts the JWTs of one issuer.", jwt),
  callerHeader: key(
    "The header in which a proxy or back end names the caller.",
    matching((name) => HEADER_NAME.test(name), "must be a header name, such as X-User"),
  ),
  trustedProxies: key(
    "The addresses and CIDR ranges, besides loopback, whose callerHeader is believed.",
    v.array(matching(isRange, "must be an IP address or a CIDR range, such as 10.0.0.0/8")),
    [],
  ),
});
