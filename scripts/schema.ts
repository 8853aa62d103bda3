// Writes bridge.config.schema.json from the settings schema. With --check, fails if the file is out of date.

import { readFileSync, writeFileSync } from "node:fs";
import { toJsonSchema } from "@valibot/to-json-schema";
import * as v from "valibot";
import { Bridge } from "../src/config/schema/bridge.ts";
import { Server } from "../src/config/schema/server.ts";

const FILE = new URL("../bridge.config.schema.json", import.meta.url);

const servers = (description: string) =>
  v.optional(v.pipe(v.record(v.string(), Server), v.description(description)));

const file = v.pipe(
  v.object({
    ...Bridge.entries,
    mcpServers: servers("The servers, by name. Each is served at /mcp/<name>."),
    servers: servers("The same as mcpServers, as VS Code names it."),
  }),
  v.title("mcp-bridge configuration"),
);

const schema = toJsonSchema(file, {
  // An object's pipe begins with a guard against lists, which this mode skips.
  typeMode: "output",
  definitions: { server: Server },
  // These have no counterpart in JSON Schema. The bridge applies them when it starts.
  ignoreActions: ["check", "excludes", "transform", "trim", "to_lower_case"],
});
// The last two let VS Code accept what the bridge does.
const text = `${JSON.stringify({ ...schema, allowComments: true, allowTrailingCommas: true }, null, 2)}\n`;

if (!process.argv.includes("--check")) writeFileSync(FILE, text);
else if (readFileSync(FILE, "utf8") !== text) {
  console.error("bridge.config.schema.json is out of date. Run: npx tsx scripts/schema.ts");
  process.exitCode = 1;
}
