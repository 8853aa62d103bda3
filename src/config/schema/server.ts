import * as v from "valibot";
import { HEADER_NAME, HEADER_VALUE } from "../../protocol/mirror.ts";
import {
  choice,
  count,
  dictionary,
  key,
  matching,
  milliseconds,
  scalar,
  section,
  text,
  url,
} from "../values.ts";
import { oauth } from "./oauth.ts";

const FRAMING_HEADER = /^(?:connection|content-length|expect|keep-alive|transfer-encoding|upgrade)$/i;
const TRANSPORT_HEADER = /^(?:accept(?:-encoding)?|content-.*|cookie|host|last-event-id|mcp-.*)$/i;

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

const forwardedHeader = v.pipe(
  matching((name) => HEADER_NAME.test(name), "must be a header name, such as Authorization"),
  v.check(
    (name) => !FRAMING_HEADER.test(name) && !TRANSPORT_HEADER.test(name),
    "is a header that the bridge sets itself, and cannot be forwarded",
  ),
  v.toLowerCase(),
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
  type: key(
    "The transport to try first for an http(s) URL: http is Streamable HTTP, and sse is HTTP+SSE.",
    choice(["stdio", "http", "sse", "ws"]),
  ),
  headers: key("Headers for every request to a remote server.", headers, {}),
  forwardHeaders: key(
    "The headers of a client's request that go on to a remote server which authenticates by itself.",
    v.pipe(v.array(forwardedHeader), v.nonEmpty("must not be empty")),
  ),
  oauth: key("How the bridge logs in to a remote server.", oauth, {}),
  disabled: key("Leaves the server out.", v.boolean(), false),
  era: key("The server's era, or auto to find it out.", choice(["auto", "legacy", "modern"]), "auto"),
  sessions: key(
    "Who shares a session of a legacy server.",
    choice(["per-caller", "shared", "single"]),
    "per-caller",
  ),
  poolSize: key("How many shared sessions serve quick calls, for each set of client capabilities.", count, 4),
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
  prefix: key(
    "What the names of its tools, prompts and events begin with on a merged endpoint. <server>__ by default.",
    matching((prefix) => /^[\w-]{0,50}$/.test(prefix), "must be 50 letters, digits, _ and - at most"),
  ),
  replicaGroup: key(
    "Replicas that give the same text share this server, even while its command, url, env or headers differ.",
    text,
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
