// Modern calls whose bytes the test itself sends and reads, at any pace.

import { type IncomingMessage, request } from "node:http";
import { connect } from "node:net";
import { MODERN, MODERN_META } from "./modern-client.ts";

/** A call of the tool "write". */
export function post(url: string, args: object, headers = {}, id: unknown = 1) {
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
    body: JSON.stringify({ jsonrpc: "2.0", id, method: "tools/call", params }),
  };
}

export function unread(url: string, args: object, headers?: object, id?: unknown) {
  const { outgoing, body, response } = post(url, args, headers, id);
  outgoing.end(body);
  return response;
}

export function rawCall(url: string, name: string, headers = "") {
  const _meta = MODERN_META;
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, _meta } });
  const { pathname, host } = new URL(url);
  const mirrored = `mcp-protocol-version: ${MODERN}\r\nmcp-method: tools/call\r\nmcp-name: ${name}\r\n`;
  const framing = `host: ${host}\r\ncontent-type: application/json\r\ncontent-length: ${body.length}\r\n`;
  return `POST ${pathname} HTTP/1.1\r\n${framing}${mirrored}${headers}\r\n${body}`;
}

export const socketTo = (url: string) => connect(Number(new URL(url).port), "127.0.0.1");
