// The server that the real clients are tried on. It speaks only the era that its argument names.
import { inputRequired, Server } from "@modelcontextprotocol/server";
import { StdioServerTransport, serveStdio } from "@modelcontextprotocol/server/stdio";

let calls = 0;
const say = (text) => ({ content: [{ type: "text", text }] });
const requestedSchema = { type: "object", properties: { name: { type: "string" } } };

const TOOLS = {
  echo: ({ words }) => say(words),
  count: () => say(`${calls} calls`),
  greet: (_, { who }) =>
    who
      ? say(`Hello, ${who.content?.name}`)
      : inputRequired({ inputRequests: { who: inputRequired.elicit({ message: "Who?", requestedSchema }) } }),
};

function createServer() {
  const server = new Server({ name: "small", version: "1.0.0" }, { capabilities: { tools: {} } });
  const inputSchema = { type: "object", properties: { words: { type: "string" } } };
  server.setRequestHandler("tools/list", () => ({
    tools: Object.keys(TOOLS).map((name) => ({ name, description: name, inputSchema })),
  }));
  server.setRequestHandler("tools/call", ({ params }, { mcpReq }) => {
    calls++;
    return TOOLS[params.name](params.arguments, mcpReq.inputResponses ?? {});
  });
  return server;
}

if (process.argv[2] === "modern") serveStdio(createServer, { legacy: "reject" });
else await createServer().connect(new StdioServerTransport());
