// One session of a server on the official v1 SDK that speaks only 2025-11-25.
import { setImmediate as nextTurn } from "node:timers/promises";
import { InMemoryTaskMessageQueue, InMemoryTaskStore } from "@modelcontextprotocol/sdk/experimental/tasks";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import * as schemas from "@modelcontextprotocol/sdk/types.js";
import { CAPABILITIES, complete, PROMPTS, RESOURCES, readResource, TEMPLATES } from "./content.ts";
import { find, listed, type Question, rpcError, type Wire } from "./fixture.ts";
import { LEGACY_TOOLS, type LegacyContext } from "./legacy-tools.ts";

const TASK = { ttl: 120_000, pollInterval: 50 };

/** The SDK's store holds only results, so a task that ends in a protocol error leaves it as one. */
class TaskStore extends InMemoryTaskStore {
  override async getTaskResult(taskId: string, sessionId?: string) {
    const result = await super.getTaskResult(taskId, sessionId);
    if (result.thrown) throw result.thrown;
    return result;
  }
}

export async function serveLegacy(transport: Transport) {
  const taskStore = new TaskStore();
  const server = new Server(
    { name: "legacy-fixture", version: "1.0.0" },
    {
      capabilities: { ...CAPABILITIES, tasks: { list: {}, cancel: {}, requests: { tools: { call: {} } } } },
      taskStore,
      taskMessageQueue: new InMemoryTaskMessageQueue(),
    },
  );
  server.onclose = () => taskStore.cleanup();

  // The SDK numbers its requests, so questions with a chosen id go past it.
  const named = new Map<unknown, { settle(response: Wire): void; withdraw(): Promise<void> }>();
  transport.onmessage = (message: Wire) => {
    if (message.method === "initialize") message.params.protocolVersion = "2025-11-25";
    if (!message.method) named.get(message.id)?.settle(message);
  };

  async function askAs(id: string, question: Question, relatedRequestId: string | number) {
    // The suite abandons calls, and an id must be unique while in flight.
    await named.get(id)?.withdraw();
    const send = (message: Wire) => transport.send({ jsonrpc: "2.0", ...message }, { relatedRequestId });
    return new Promise((resolve, reject) => {
      function settle({ result, error }: Wire) {
        named.delete(id);
        if (error) reject(rpcError(error.code, error.message));
        else resolve(result);
      }
      async function withdraw() {
        await send({ method: "notifications/cancelled", params: { requestId: id } });
        settle({ error: { code: -32603, message: "A newer call took over the question" } });
        await nextTurn();
      }
      named.set(id, { settle, withdraw });
      send({ id, ...question }).catch(reject);
    });
  }

  async function startTask(store: Wire, work: Parameters<LegacyContext["asTask"]>[0]) {
    const task = await store.createTask(TASK);
    const { taskId } = task;
    let open = 0;
    async function ask(question: Wire) {
      if (open++ === 0) await store.updateTaskStatus(taskId, "input_required");
      const answer = await server.request(question, schemas.ResultSchema, { relatedTask: { taskId } });
      if (--open === 0) await store.updateTaskStatus(taskId, "working");
      return answer;
    }
    work(ask)
      .catch((thrown) => ({ thrown }))
      .then((end) => store.storeTaskResult(taskId, end.thrown || end.isError ? "failed" : "completed", end))
      // The store refuses the result of a cancelled task.
      .catch(() => {});
    return { task };
  }

  function contextOf(params: Wire, extra: Wire): LegacyContext {
    const ask = (question: Question) => extra.sendRequest(question, schemas.ResultSchema);
    const notify = (method: string, params: object) => extra.sendNotification({ method, params });
    const progressToken = params._meta?.progressToken;
    return {
      ask,
      askAs: (id, question) => askAs(id, question, extra.requestId),
      log: (data) => notify("notifications/message", { level: "info", data }),
      async progress(progress, total) {
        if (progressToken !== undefined)
          await notify("notifications/progress", { progressToken, progress, total });
      },
      disconnect: extra.closeSSEStream,
      capabilities: server.getClientCapabilities(),
      announce: (list) => (list === "tools" ? server.sendToolListChanged() : server.sendPromptListChanged()),
      asTask: (work) => (params.task ? startTask(extra.taskStore, work) : work(ask)),
    };
  }

  server.setRequestHandler(schemas.ListToolsRequestSchema, () => ({
    tools: listed(LEGACY_TOOLS, { inputSchema: { type: "object" } }),
  }));
  server.setRequestHandler(schemas.CallToolRequestSchema, ({ params }, extra) => {
    const tool = find(LEGACY_TOOLS, params.name);
    const { taskSupport = "forbidden" }: Wire = tool.execution ?? {};
    if (taskSupport === (params.task ? "forbidden" : "required")) {
      throw rpcError(-32601, `A task is ${taskSupport} for ${params.name}`);
    }
    return tool.run(params.arguments ?? {}, contextOf(params, extra));
  });
  server.setRequestHandler(schemas.ListPromptsRequestSchema, () => ({ prompts: listed(PROMPTS) }));
  server.setRequestHandler(schemas.GetPromptRequestSchema, ({ params }, extra) =>
    find(PROMPTS, params.name).run(params.arguments ?? {}, contextOf(params, extra)),
  );
  server.setRequestHandler(schemas.ListResourcesRequestSchema, () => ({ resources: RESOURCES }));
  server.setRequestHandler(schemas.ListResourceTemplatesRequestSchema, () => ({
    resourceTemplates: TEMPLATES,
  }));
  server.setRequestHandler(schemas.ReadResourceRequestSchema, ({ params: { uri } }) => {
    const content = readResource(uri);
    if (!content) throw rpcError(-32002, "Resource not found", { uri });
    return { contents: [content] };
  });
  // No resource ever changes, so there is nothing to keep.
  server.setRequestHandler(schemas.SubscribeRequestSchema, () => ({}));
  server.setRequestHandler(schemas.UnsubscribeRequestSchema, () => ({}));
  server.setRequestHandler(schemas.CompleteRequestSchema, ({ params }) => complete(params.argument.value));

  await server.connect(transport);
}
