/** The keys under `auth`: who may call the bridge. */

import * as v from "valibot";
import { LOCAL_CALLER } from "../../protocol/call.ts";
import { HEADER_NAME } from "../../protocol/mirror.ts";
import { isRange } from "../address.ts";
import { dictionary, httpUrl, key, matching, section, text } from "../values.ts";
import { oauthParameters } from "./oauth.ts";

const jwt = v.pipe(
  section({
    issuer: v.pipe(text, v.description("The iss claim that a token must have.")),
    audience: v.pipe(text, v.description("The aud claim that a token must have: the bridge's public URL.")),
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
);

const token = matching((token) => /^[!-~]+$/.test(token), "must be visible ASCII, not empty, with no spaces");

export const auth = section({
  anonymous: key("Allows listening beyond loopback without authentication.", v.boolean(), false),
  tokens: key(
    "Bearer tokens, by the name of their caller.",
    v.pipe(
      dictionary(v.pipe(v.string(), v.nonEmpty("holds a caller without a name")), token),
      v.check(
        (tokens) => !Object.hasOwn(tokens, LOCAL_CALLER),
        `must not name a caller "${LOCAL_CALLER}", which stands for nobody in particular`,
      ),
      v.check(
        (tokens) => new Set(Object.values(tokens)).size === Object.keys(tokens).length,
        "gives two callers the same token; give each its own",
      ),
    ),
    {},
  ),
  admins: key(
    "The callers who may see the page at /ui, and use the status command.",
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
