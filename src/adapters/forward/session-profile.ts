import { canonical, encode, isRecord, type Json } from "../../protocol/json/bytes.ts";
import { TASKS_EXTENSION } from "../../protocol/meta.ts";
import { normalise, type Profile } from "../../protocol/profile.ts";
import type { Context } from "../../upstream/context.ts";
import { rootsOf } from "./roots.ts";

/** Servers list their MCP Apps only in a session that declares this. */
const APPS = { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } };

/** The capabilities with which a client's legacy session is opened. Equal ones share a session. */
export function sessionCapabilities(context: Context, client: Profile): Json {
  const profile = context.mode.runsOnce ? forEverybody(client) : client;
  const roots = rootsOf(context);
  // The bridge runs tasks itself, so the extension must not split a caller's state in two.
  const { tasks: _tasks, extensions, ...rest } = profile.capabilities;
  const others = Object.entries(extensions ?? {}).filter(([name]) => name !== TASKS_EXTENSION);
  const { capabilities } = normalise({ ...rest, extensions: Object.fromEntries(others) });
  const declared = canonical({
    ...capabilities,
    elicitation: isFormOnly(capabilities.elicitation) ? {} : capabilities.elicitation,
    roots: roots === "none" || (roots === "client" && !profile.roots) ? undefined : { listChanged: true },
  });
  return encode(declared) as Json;
}

/** What the one session of a `single` server declares, for its first client and all that may follow. */
function forEverybody({ capabilities }: Profile): Profile {
  const extensions = { ...APPS, ...(capabilities.extensions as object | undefined) };
  return normalise({ elicitation: { form: {}, url: {} }, sampling: {}, roots: {}, extensions });
}

/** Servers from before 2025-11-25 know form mode only as the empty object. */
function isFormOnly(elicitation: unknown): boolean {
  return isRecord(elicitation) && JSON.stringify(elicitation) === '{"form":{}}';
}
