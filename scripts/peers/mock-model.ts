// A model that makes given tool calls, one in each turn, in the APIs of Anthropic, OpenAI and Google.

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import type { Wire } from "../../test/servers/conformance/fixture.ts";
import type { Call, Seen } from "./peer.ts";

interface Tool {
  name: string;
  namespace?: string;
}

interface Api {
  path: RegExp;
  tools(body: Wire): Tool[];
  results(body: Wire): unknown[];
  /** The events of a turn that makes this call, or of the last turn if there is none. */
  turn(call?: Tool & { id: string; args: object }): Wire[];
}

const usage = { input_tokens: 1, output_tokens: 1, total_tokens: 2 };

const APIS: Api[] = [
  {
    path: /\/messages(\?|$)/,
    tools: ({ tools = [] }) => tools,
    results: ({ messages }) =>
      messages
        .flatMap(({ content }: Wire) => content)
        .flatMap((b: Wire) => (b.tool_use_id ? [b.content] : [])),
    turn: (call) => [
      { type: "message_start", message: { id: call?.id ?? "last", role: "assistant", content: [], usage } },
      {
        type: "content_block_start",
        index: 0,
        content_block: call
          ? { type: "tool_use", id: call.id, name: call.name, input: {} }
          : { type: "text", text: "" },
      },
      {
        type: "content_block_delta",
        index: 0,
        delta: call
          ? { type: "input_json_delta", partial_json: JSON.stringify(call.args) }
          : { type: "text_delta", text: "Done" },
      },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ],
  },
  {
    path: /\/responses$/,
    tools: ({ tools = [] }) =>
      tools.flatMap(
        (tool: Wire) => tool.tools?.map(({ name }: Tool) => ({ name, namespace: tool.name })) ?? tool,
      ),
    results: ({ input }) =>
      input.flatMap((item: Wire) => (item.type === "function_call_output" ? [item.output] : [])),
    turn: (call) => [
      {
        type: "response.output_item.done",
        item: call
          ? { ...call, type: "function_call", call_id: call.id, arguments: JSON.stringify(call.args) }
          : { type: "message", role: "assistant", content: [{ type: "output_text", text: "Done" }] },
      },
      { type: "response.completed", response: { id: "1", usage } },
    ],
  },
  {
    path: /:streamGenerateContent/,
    tools: ({ tools = [] }) => tools.flatMap((tool: Wire) => tool.functionDeclarations ?? []),
    results: ({ contents }) =>
      contents
        .flatMap(({ parts }: Wire) => parts)
        .flatMap((part: Wire) => part.functionResponse?.response ?? []),
    turn: (call) => [
      {
        candidates: [
          {
            content: { role: "model", parts: [call ? { functionCall: call } : { text: "Done" }] },
            finishReason: "STOP",
          },
        ],
      },
    ],
  },
];

/** Serves the model while `run` lasts. A call goes to the tool whose name ends in the call's, after a `_`. */
export async function withModel(calls: Call[], run: (url: string) => Promise<unknown>): Promise<Seen> {
  const seen: Seen = { tools: [], results: [] };
  const server = createServer(async (request, response) => {
    const api = APIS.find(({ path }) => path.test(request.url ?? ""));
    if (!api) return void response.writeHead(404).end();
    const body = await json(request);
    const tools = api.tools(body).filter(({ name }) => name);
    const results = api.results(body);
    // A request without tools is a chore, such as finding a title.
    if (tools.length > 0) Object.assign(seen, { tools: tools.map(({ name }) => name), results });

    const [wanted, args = {}] = calls[results.length] ?? [];
    const tool = tools.find(({ name }) => `_${name}`.endsWith(`_${wanted}`));
    const call = tool && { name: tool.name, namespace: tool.namespace, id: `call_${results.length}`, args };
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of api.turn(call)) {
      response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
    }
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    await run(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
    return seen;
  } finally {
    server.close();
  }
}
