/** What Cursor and VS Code mean by a server's entry, put in the bridge's own terms. */
import { isRecord } from "../protocol/json/bytes.ts";
import { splitWords } from "./words.ts";

type Entry = Readonly<Record<string, unknown>>;

// A path with spaces has a slash in its first word.
const COMMAND_LINE = /^[\w.-]+\s+\S/;
const HOME = /^~(?=$|[\\/])/;

/** Cursor takes a whole command line as `command`, and keeps a registered OAuth client under `auth`. */
export function fromCursor(entry: Entry): Entry {
  const { auth, ...rest } = entry;
  if (isRecord(auth) && "CLIENT_ID" in auth) {
    const scope = Array.isArray(auth.scopes) ? auth.scopes.join(" ") || undefined : undefined;
    entry = { oauth: { clientId: auth.CLIENT_ID, clientSecret: auth.CLIENT_SECRET, scope }, ...rest };
  }
  if (entry.httpUrl) entry = { ...entry, url: entry.httpUrl, type: "http" };
  const { command, args = [] } = entry;
  const isLine = typeof command === "string" && COMMAND_LINE.test(command);
  const words = isLine && Array.isArray(args) && args.length === 0 && splitWords(command);
  return words ? { ...entry, command: words[0], args: words.slice(1) } : entry;
}

/** VS Code takes `~` for the home folder, and starts a workspace's servers in that workspace. */
export function fromVsCode(entry: Entry, inWorkspace: boolean): Entry {
  const { command, args, cwd = inWorkspace ? "${workspaceFolder}" : undefined } = entry;
  const affinity = (path: unknown) => (typeof path === "string" ? path.replace(HOME, "${userHome}") : path);
  return {
    ...entry,
    command: affinity(command),
    args: Array.isArray(args) ? args.map(affinity) : args,
    cwd: affinity(cwd),
  };
}
