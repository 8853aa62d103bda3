import type { Settings } from "../../config/settings.ts";
import { jsonArray } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { printable } from "../../telemetry/readable.ts";
import { propertiesOf, usageOf } from "./schema.ts";
import { CommandSession, unlisted } from "./session.ts";

const SUMMARY_LENGTH = 200;

/** Prints the endpoint's tools, and returns the exit code. */
export function tools(settings: Settings, { json }: { readonly json?: boolean }): Promise<number> {
  return CommandSession.run(settings, async (session) => {
    const { screen } = session;
    const { tools, missing } = await session.listTools();
    if (json) screen.printJson(Fields.EMPTY.with({ tools: jsonArray(tools.map((tool) => tool.json)) }).json);
    else if (tools.length > 0) screen.print(tools.map(describe).join("\n"));
    else screen.say("There are no tools.");
    if (missing.length > 0) throw new Error(`The list is incomplete. ${unlisted(missing)}`);
    return 0;
  });
}

/** How to call a tool, and under that the opening of its description. */
function describe(tool: Fields): string {
  const usage = propertiesOf(tool.object("inputSchema") ?? Fields.EMPTY).map(usageOf);
  const [opening = ""] = (tool.string("description") ?? tool.string("title") ?? "").trim().split(/\r?\n/, 1);
  const summary = opening.length > SUMMARY_LENGTH ? `${opening.slice(0, SUMMARY_LENGTH)}...` : opening;
  return printable([tool.string("name"), ...usage].join(" ")) + (summary && `\n    ${summary}`);
}
