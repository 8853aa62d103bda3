// A legacy server on the official SDK, whose tool asks two questions in a row.
import { setTimeout as sleep } from "node:timers/promises";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const server = new Server({ name: "interview", version: "1.0.0" }, { capabilities: { tools: {} } });
const requestedSchema = { type: "object", properties: { word: { type: "string" } } };

const TOOLS = {
  pid: () => String(process.pid),
  async interview({ who }) {
    // Real tools do some work before they ask.
    await sleep(1);
    const first = await server.elicitInput({ message: `first ${who}`, requestedSchema });
    await sleep(1);
    const messages = [{ role: "user", content: { type: "text", text: `second ${who}` } }];
    const second = await server.createMessage({ messages, maxTokens: 9 });
    return `${who}: ${first.content.word}, ${second.content.text}`;
  },
};

server.setRequestHandler(ListToolsRequestSchema, () => ({
  tools: Object.keys(TOOLS).map((name) => ({ name, inputSchema: { type: "object" } })),
}));
server.setRequestHandler(CallToolRequestSchema, async ({ params }) => ({
  content: [{ type: "text", text: await TOOLS[params.name](params.arguments) }],
}));
await server.connect(new StdioServerTransport());
