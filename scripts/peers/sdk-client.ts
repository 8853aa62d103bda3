// The official SDKs as clients: v1 is the legacy one, and v2 the modern one.

import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport as V2Stdio } from "@modelcontextprotocol/client/stdio";
import { Client as V1Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as V1Stdio } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as V1Http } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema, ResultSchema } from "@modelcontextprotocol/sdk/types.js";
import type { Wire } from "../../test/servers/conformance/fixture.ts";
import { ACCEPT, type Entry, type Era } from "./peer.ts";
import type { Request } from "./servers.ts";

const INFO = { name: "peers", version: "1.0.0" };
const capabilities = {
  elicitation: {},
  extensions: { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } },
};

/** A modern client falls back to the legacy era if its server has no other, as it does for its users. */
export async function connect(era: Era, entry: Entry) {
  const legacy = era === "legacy";
  const [Stdio, Http] = legacy ? [V1Stdio, V1Http] : [V2Stdio, v2.StreamableHTTPClientTransport];
  const transport: Wire =
    "url" in entry ? new Http(new URL(entry.url)) : new Stdio({ ...entry, stderr: "ignore" });
  const client: Wire = legacy
    ? new V1Client(INFO, { capabilities })
    : new v2.Client(INFO, { capabilities, versionNegotiation: { mode: "auto" } });

  const questions: string[] = [];
  client.setRequestHandler(legacy ? ElicitRequestSchema : "elicitation/create", ({ params }: Wire) => {
    questions.push(params.message);
    return "confirmation" in params.requestedSchema.properties
      ? { action: "accept", content: { confirmation: "Yes" } }
      : ACCEPT;
  });
  await client.connect(transport);

  return {
    client,
    spoken: (legacy ? "legacy" : client.getProtocolEra()) as Era,
    /** The result or the error, and the questions that were asked on the way. */
    async send(request: Request): Promise<Wire> {
      const reply = await client.request(request, ...(legacy ? [ResultSchema] : [])).then(
        (result: object) => ({ result }),
        ({ code, message }: Wire) => ({ error: `${code} ${message}` }),
      );
      return { ...reply, questions: questions.splice(0) };
    },
    async close() {
      await transport.terminateSession?.();
      await client.close();
    },
  };
}
