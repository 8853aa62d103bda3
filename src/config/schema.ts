/** The one schema: the checks, defaults and types of the settings, and the editors' JSON Schema. */
import { constants } from "node:buffer";
import * as v from "valibot";
import { LOCAL_CALLER } from "../protocol/call.ts";
import { HEADER_NAME, HEADER_VALUE } from "../protocol/mirror.ts";
import { isRange, parseAddress } from "./address.ts";
import {
  choice,
  dictionary,
  integer,
  key,
  matching,
  milliseconds,
  parsed,
  scalar,
  section,
  text,
  url,
} from "./values.ts";

const MIB = 1024 * 1024;
const FRAMING_HEADER = /^(?:connection|content-length|expect|keep-alive|transfer-encoding|upgrade)$/i;

const count = integer(1, 2 ** 31 - 1);
const bytes = integer(1, Number.MAX_SAFE_INTEGER, "a number of bytes");
// A message is held as one string.
const messageBytes = integer(1, constants.MAX_STRING_LENGTH, "a number of bytes");
const httpUrl = url("http", "https");
const share = (of: string) => `One caller's share of ${of}, with authentication on. Half of it by default.`;

const timeouts = section({
  startMs: key("How long a server may take to start.", milliseconds(1), 120_000),
  callMs: key("How long a call may run.", milliseconds(1), 3_600_000),
  parkMs: key("How long a question waits for its answer.", milliseconds(1), 900_000),
  idleMs: key("How long an idle session is kept.", milliseconds(1), 3_600_000),
  drainMs: key("How long calls in flight may go on after a stop signal.", milliseconds(0), 25_000),
  taskMs: key("The longest that a task is kept.", milliseconds(1), 3_600_000),
  queueMs: key("How long a call waits for room in the pool.", milliseconds(0), 10_000),
});

const limits = section({
  requestBytes: key("The largest message from a client.", messageBytes, 8 * MIB),
  responseBytes: key("The largest message from a server.", messageBytes, 64 * MIB),
  bufferedBytes: key("What may wait for one slow reader.", bytes, 16 * MIB),
  heldBytes: key(
    "What requests in flight, parked calls and tasks may hold, over all servers.",
    bytes,
    1024 * MIB,
  ),
  heldBytesPerCaller: key(share("heldBytes"), bytes),
  sessions: key("Sessions toward one legacy server.", count, 32),
  sessionsPerCaller: key(share("sessions"), count),
  calls: key("Calls in flight to one server.", count, 20_000),
  callsPerCaller: key(share("calls"), count),
  parked: key("One server's calls that wait for an answer.", count, 200_000),
  parkedPerCaller: key(share("parked"), count),
  tasks: key("One server's tasks.", count, 200_000),
  tasksPerCaller: key(share("tasks"), count),
  listeners: key("One server's open subscriptions/listen streams.", count, 40_000),
  listenersPerCaller: key(share("listeners"), count),
  clientSessions: key("Legacy clients' sessions and WebSockets, over all servers.", count, 40_000),
  clientSessionsPerCaller: key(share("clientSessions"), count),
});

const jwt = v.pipe(
  section({
    issuer: v.pipe(text, v.description("The iss claim that a token must have.")),
    audience: v.pipe(text, v.description("The aud claim that a token must have: the bridge's public URL.")),
    jwksUri: key("Where the issuer's keys are. Found from the issuer's metadata by default.", httpUrl),
  }),
  v.check(
    ({ issuer, jwksUri }) => jwksUri !== undefined || v.is(httpUrl, issuer),
    'needs "jwksUri", since its "issuer" is no URL',
  ),
);

const token = matching((token) => /^[!-~]+$/.test(token), "must be visible ASCII, not empty, with no spaces");

const auth = section({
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

const oauth = section({
  grant: key(
    "How to get a token.",
    choice(["authorization_code", "client_credentials"]),
    "authorization_code",
  ),
  issuer: key("The only authorization server to use, exactly as its metadata names it.", httpUrl),
  clientId: key("The id of a client that is registered already.", text),
  clientSecret: key("That client's secret.", text),
  privateKey: key("That client's PEM key, for private_key_jwt.", text),
  signingAlgorithm: key("The algorithm of privateKey, such as ES256.", text),
  clientMetadataUrl: key("The URL of a client ID metadata document.", url("https")),
  scope: key("The scopes to ask for, with spaces between them.", text),
  callbackPort: key("The loopback port of the redirect URI. A free one by default.", integer(0, 65_535)),
});

const headers = dictionary(
  v.pipe(
    matching(
      (name) => HEADER_NAME.test(name),
      "holds a header name with a space, colon or the like; remove it",
    ),
    v.check(
      (name) => !FRAMING_HEADER.test(name),
      ({ input }) => `must not set ${input}, which belongs to the connection`,
    ),
    v.toLowerCase(),
  ),
  v.pipe(
    scalar,
    v.trim(),
    v.check(
      (value) => HEADER_VALUE.test(value),
      "must be one line of ASCII; look for a pasted no-break space, or encode the value",
    ),
  ),
);

const env = dictionary(
  matching((name) => /^[^=\0]+$/.test(name), 'holds a name that is empty or has "=" in it'),
  v.nullable(scalar),
);

/** The keys of one server. */
export const Server = v.object({
  command: key("The program of a stdio server. No shell is involved.", text),
  args: key("The program's arguments.", v.array(scalar), []),
  cwd: key("The program's directory, relative to this file.", text),
  env: key("The program's environment, besides a short safe list such as PATH and HOME.", env, {}),
  envFile: key("A .env file with more of the program's environment, relative to this file.", text),
  url: key("The address of a remote server.", url("http", "https", "ws", "wss")),
  headers: key("Headers for every request to a remote server.", headers, {}),
  oauth: key("How the bridge logs in to a remote server.", oauth, {}),
  disabled: key("Leaves the server out.", v.boolean(), false),
  era: key("The server's era, or auto to probe for it.", choice(["auto", "legacy", "modern"]), "auto"),
  sessions: key(
    "Who shares a session of a legacy server.",
    choice(["per-caller", "shared", "single"]),
    "per-caller",
  ),
  poolSize: key("How many shared sessions there may be for each profile.", count, 4),
  roots: key(
    "The roots that the server is given. By default none on a network listener, and client on stdio.",
    v.union(
      [choice(["none", "client"]), v.array(url("file"))],
      "must be none, client, or a list of file:// URIs",
    ),
  ),
  asks: key(
    'The complete list of tools and prompts that ask questions. "resources/read" stands for all reads.',
    v.array(text),
  ),
  tools: key(
    "The tools that clients may see and call.",
    section({
      allow: key("Globs of the only tools to offer.", v.array(text)),
      deny: key("Globs of the tools to hide, even if they are allowed.", v.array(text), []),
    }),
    {},
  ),
  taskAfterMs: key(
    "A call that runs this long becomes a task, for clients that have tasks.",
    milliseconds(0),
  ),
  taskOnly: key(
    "When a client without tasks calls a tool that requires one: wait for the result, or refuse.",
    choice(["wait", "refuse"]),
    "wait",
  ),
});

/** The keys at the top of the file, except the servers. */
export const Bridge = v.object({
  listen: key(
    "Where clients connect: http://HOST:PORT/PATH, or stdio.",
    parsed(
      (text) => (text === "stdio" ? text : parseAddress(text)),
      "must be stdio or a URL such as http://127.0.0.1:8808/mcp (for https, put a proxy in front)",
    ),
    "http://127.0.0.1:8808/mcp",
  ),
  adminListen: key(
    "A separate http://HOST:PORT for health checks and metrics.",
    parsed(parseAddress, "must be a URL such as http://127.0.0.1:9090"),
  ),
  allowedHosts: key(
    "More names that the Host header may hold.",
    v.array(
      v.pipe(
        matching((host) => /^[\w.:[\]-]+$/.test(host), "must be a host name, such as mcp.example.com"),
        v.toLowerCase(),
      ),
    ),
    [],
  ),
  allowedOrigins: key(
    "The origins of the web pages that may call the bridge.",
    v.array(
      parsed(parseOrigin, "must be an origin with no path or wildcard, such as https://app.example.com"),
    ),
    [],
  ),
  redis: key("The Redis through which replicas work together.", url("redis", "rediss")),
  credentialsKey: key("Encrypts the OAuth credentials that replicas share through Redis.", text),
  logLevel: key(
    "The least severe level to log.",
    choice(["trace", "debug", "info", "warn", "error", "silent"]),
    "info",
  ),
  baggage: key("The W3C baggage keys that may cross the bridge.", v.array(text), []),
  auth: key("Who may call.", auth, {}),
  timeouts: key("Timeouts, in milliseconds.", timeouts, {}),
  limits: key("Limits, for each replica.", limits, {}),
});

/** An origin as browsers send it. `URL.origin` is "null" for an extension's scheme. */
function parseOrigin(text: string): string | undefined {
  const url = URL.parse(text);
  if (!url?.host || url.host.includes("*") || url.pathname.length > 1) return undefined;
  return `${url.protocol}//${url.host}`;
}
