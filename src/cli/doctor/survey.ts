import { sessionCapabilities } from "../../adapters/forward/session-profile.ts";
import { LOCAL_CALLER } from "../../protocol/call.ts";
import type { Json } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { normalise } from "../../protocol/profile.ts";
import { isReadOnly } from "../../protocol/tool-list.ts";
import { Permit } from "../../routing/access/rules.ts";
import { ToolPolicy } from "../../routing/access/tools.ts";
import type { Server } from "../../routing/server.ts";
import { initializeParamsOf } from "../../upstream/connect/handshake.ts";
import type { Healthy, ToolReport } from "./findings.ts";
import type { Progress } from "./progress.ts";
import { trySecondCopy } from "./second-copy.ts";
import { type View, viewWith } from "./view.ts";

/** The whole definitions of the tools that the policy allows. They are no part of the report. */
export interface Definitions {
  readonly definitions?: readonly Fields[];
}

type Declared = Record<string, unknown>;

const CAPABILITIES: Declared = { elicitation: { form: {}, url: {} }, sampling: { tools: {} }, roots: {} };

/** Finds what a server speaks, and what its clients will get. It calls no tool. */
export async function survey(server: Server, progress: Progress): Promise<Healthy & Definitions> {
  const { context, connector } = server;
  const started = performance.now();
  const forSession = (declared: Declared) => sessionCapabilities(context, normalise(declared));
  const era = await connector.eraFor("modern", LOCAL_CALLER, initializeParamsOf(forSession({})));
  const capabilitiesOf = (declared: Declared) =>
    era === "legacy" ? forSession(declared) : normalise(declared).json;

  // Clients that would share a session see the same, so one view does for them all.
  const views = new Map<Json, View>();
  async function seenBy(declared: Declared): Promise<View> {
    const capabilities = capabilitiesOf(declared);
    const seen = views.get(capabilities) ?? (await viewWith(server, era, capabilities));
    views.set(capabilities, seen);
    progress.advance();
    return seen;
  }

  const plain = await seenBy({});
  const { noise } = server;
  const full = await seenBy(CAPABILITIES);
  const all = new Map([...plain.tools, ...full.tools]);
  const policy = new ToolPolicy(context.name, context.settings.tools);
  const allowed = new Map([...all].filter(([name]) => policy.allows(Permit.EVERYTHING, name, false)));
  const differs = (name: string, other: View) => plain.tools.has(name) !== other.tools.has(name);

  const alone: [capability: string, View][] = [];
  if ([...allowed.keys()].some((name) => differs(name, full))) {
    for (const [key, value] of Object.entries(CAPABILITIES))
      alone.push([key, await seenBy({ [key]: value })]);
  }
  function dependsOn(name: string): string[] {
    const deciding = alone.filter(([, seen]) => differs(name, seen));
    // If none does it alone, it takes several of those that reach the server.
    const together = differs(name, full) ? alone.filter(([, seen]) => seen !== plain) : [];
    return (deciding.length > 0 ? deciding : together).map(([key]) => key);
  }

  return {
    ok: true,
    era,
    revision: plain.revision,
    transport: plain.transport,
    noise,
    startMs: Math.round(plain.greetedAt - started),
    tools: Array.from(allowed, ([name, tool]) => ({
      name,
      dependsOn: dependsOn(name),
      task: taskSupportOf(tool),
      readOnly: isReadOnly(tool),
    })),
    definitions: [...allowed.values()],
    deniedTools: [...all.keys()].filter((name) => !allowed.has(name)),
    advice: await trySecondCopy(server, era, capabilitiesOf({})),
  };
}

function taskSupportOf(tool: Fields): ToolReport["task"] {
  const support = tool.object("execution")?.string("taskSupport");
  return support === "required" || support === "optional" ? support : undefined;
}
