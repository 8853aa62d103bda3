// A server on the official v2 SDK with the Events and Skills extensions. Its tool `emit` causes an event.

import { fromJsonSchema, McpServer } from "@modelcontextprotocol/server";
import { EventsExtension } from "@modelcontextprotocol/server/ext/events";
import { memorySkillFiles, SkillsExtension } from "@modelcontextprotocol/server/ext/skills";
import { say, type Wire } from "./conformance/fixture.ts";

const skills = await SkillsExtension.load(
  memorySkillFiles({
    "review/SKILL.md": "---\nname: review\ndescription: Reviews a change\n---\nRead the diff.\n",
    "review/references/style.md": "Keep names plain.\n",
  }),
);

/** Returns a maker of servers that share their events. */
export function extendedServers() {
  const events = new EventsExtension({
    getPrincipal: () => "the bridge",
    defaultNextPollMs: 50,
    webhookTtlMs: 600_000,
    // Every webhook passes its verification, and nothing leaves the process.
    webhookSender: async ({ body }) => ({ status: 200, body }),
  });
  const room = { type: "object", properties: { room: { type: "string", "x-mcp-header": "Room" } } };
  const said = events.registerEvent("said", {
    emitOnly: true,
    payloadSchema: fromJsonSchema({ type: "object" }),
    inputSchema: fromJsonSchema(room as Wire),
    match: (_context, { data }: Wire, args: Wire) => data.room === args.room,
  });
  return () => {
    const server = new McpServer({ name: "extended", version: "1.0.0" }, { extensions: [events, skills] });
    server.registerTool(
      "emit",
      { description: "Causes an event.", inputSchema: fromJsonSchema({ type: "object" }) },
      async (data: Wire) => {
        await said.emit({ data });
        return say("emitted");
      },
    );
    return server;
  };
}
