// A modern call of the tool "write", whose bytes the test itself sends and reads, at any pace.
import { type IncomingMessage, request } from "node:http";
import { MODERN } from "./modern-client.ts";

export function post(url: string, args: object, headers = {}) {
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
    progressToken: 1,
  };
  const routing = { "mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": "write" };
  const outgoing = request(url, {
    method: "POST",
    agent: false,
    headers: { "content-type": "application/json", ...routing, ...headers },
  });
  const params = { name: "write", arguments: args, _meta };
  const response = new Promise<IncomingMessage>((resolve, reject) => {
    outgoing.on("error", reject).on("response", (incoming) => resolve(incoming.on("error", () => {})));
  });
  return {
    outgoing,
    response,
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params }),
  };
}

export function unread(url: string, args: object, headers?: object) {
  const { outgoing, body, response } = post(url, args, headers);
  outgoing.end(body);
  return response;
}
