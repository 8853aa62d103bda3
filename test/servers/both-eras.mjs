// A server of both eras on the v2 SDK. Like mongodb-mcp-server, it asks before it drops only in a legacy
// session. If STARTS names a file, each start adds a line to it, and takes START_MS.
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

const { STARTS, START_MS = 0 } = process.env;
if (STARTS) appendFileSync(STARTS, `${process.pid}\n`);
await sleep(Number(START_MS));

const say = (text) => ({ content: [{ type: "text", text }] });

serveStdio(({ era }) => {
  const mcp = new McpServer({ name: "both-eras", version: "1.0.0" });
  mcp.registerTool("where", {}, () => say(`${era} ${process.pid}`));
  mcp.registerTool("drop", {}, async () => {
    const question = { message: "Drop it?", requestedSchema: { type: "object", properties: {} } };
    const agreed = era === "modern" || (await mcp.server.elicitInput(question)).action === "accept";
    return say(agreed ? "dropped" : "kept");
  });
  return mcp;
});
