// A server on the official v2 SDK. It keeps nothing: a tool that lacks its answer ends, and runs again with it.
import {
  inputRequired,
  ResourceNotFoundError,
  Server,
  type ServerContext,
} from "@modelcontextprotocol/server";
import { CAPABILITIES, complete, PROMPTS, RESOURCES, readResource, TEMPLATES, TOOLS } from "./content.ts";
import { type Fixture, find, listed, type Wire } from "./fixture.ts";

export function createModernServer() {
  const server = new Server({ name: "modern-fixture", version: "1.0.0" }, { capabilities: CAPABILITIES });
  server.setRequestHandler("tools/list", () => ({
    tools: listed(TOOLS, { inputSchema: { type: "object" } }),
  }));
  server.setRequestHandler("tools/call", ({ params }, context) => run(TOOLS, params, context));
  server.setRequestHandler("prompts/list", () => ({ prompts: listed(PROMPTS) }));
  server.setRequestHandler("prompts/get", ({ params }, context) => run(PROMPTS, params, context));
  server.setRequestHandler("resources/list", () => ({ resources: RESOURCES }));
  server.setRequestHandler("resources/templates/list", () => ({ resourceTemplates: TEMPLATES }));
  server.setRequestHandler("resources/read", ({ params: { uri } }) => {
    const content = readResource(uri);
    if (!content) throw new ResourceNotFoundError(uri);
    return { contents: [content] };
  });
  server.setRequestHandler("completion/complete", ({ params }) => complete(params.argument.value));
  return server;
}

function run(fixtures: Record<string, Fixture>, params: Wire, { mcpReq }: ServerContext): Promise<Wire> {
  const progressToken = mcpReq._meta?.progressToken;
  return new Promise((resolve, reject) => {
    const result = find(fixtures, params.name).run(params.arguments ?? {}, {
      // Each shared fixture asks one question at most. Without its answer, this run goes no further.
      ask: (question: Wire) =>
        new Promise((answer) => {
          if (mcpReq.inputResponses?.question) answer(mcpReq.inputResponses.question);
          else resolve(inputRequired({ inputRequests: { question } }));
        }),
      log: (data) => mcpReq.log("info", data),
      async progress(progress, total) {
        if (progressToken === undefined) return;
        await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress, total } });
      },
    });
    Promise.resolve(result).then(resolve, reject);
  });
}
