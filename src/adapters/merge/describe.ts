import type { Call } from "../../protocol/call.ts";
import { isRecord } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { EVENTS_EXTENSION } from "../../protocol/meta.ts";
import { BRIDGE_INFO } from "../../upstream/connect/handshake.ts";
import { APPS_EXTENSION, SKILLS_EXTENSION } from "./kinds.ts";
import { mergedName } from "./member.ts";
import type { MergedView } from "./view.ts";

const SERVER_INFO = Fields.parse(BRIDGE_INFO) ?? Fields.EMPTY;

/** What the servers say of themselves, as one result of `initialize`, less its revision. */
export async function describeMerged(view: MergedView, call: Call): Promise<Fields> {
  const sources = view.sources(call);
  const handshakes = await Promise.all(sources.map((source) => source.handshake()));
  const instructions = sources.flatMap(({ member }, at) => {
    const text = handshakes[at]?.string("instructions");
    const naming = member.prefix ? ` (its names begin with ${mergedName(member, "")})` : "";
    return text ? `# ${member.name}${naming}\n\n${text}` : [];
  });
  // An extension that the bridge does not know could not be routed.
  const extensions: Record<string, object> = {};
  for (const handshake of handshakes) {
    for (const name of [APPS_EXTENSION, EVENTS_EXTENSION, SKILLS_EXTENSION]) {
      const settings = handshake?.object("capabilities")?.object("extensions")?.value(name);
      if (isRecord(settings)) extensions[name] = { ...settings, ...extensions[name] };
    }
  }
  // A server that is late may have any of these, and capabilities cannot be changed afterwards.
  const capabilities = {
    tools: { listChanged: true },
    prompts: { listChanged: true },
    resources: { listChanged: true, subscribe: true },
    completions: {},
    logging: {},
    extensions: Object.keys(extensions).length > 0 ? extensions : undefined,
  };
  return Fields.of({
    capabilities,
    serverInfo: SERVER_INFO,
    instructions: instructions.join("\n\n") || undefined,
  });
}
