// What a server seems to be while a caller has no login for it: one tool, and nothing else.

import { VERSION } from "../../config/version.ts";
import type { Call } from "../../protocol/call.ts";
import { jsonArray } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import { CONNECT } from "../../protocol/tool-list.ts";
import { discovery, modernReply } from "../../protocol/translate/to-modern.ts";

/** A modern call's `requestState` while it waits for a login: the link's id, and the login that did not do. */
export const LOGIN_STATE = /^mcp-bridge-login\.([\w-]+)\.([\w-]*)$/;

/** A client keeps these past the login, so they hold whatever the server may turn out to have. */
const CHANGING = { listChanged: true };
const CAPABILITIES = {
  tools: CHANGING,
  prompts: CHANGING,
  resources: CHANGING,
  completions: {},
  logging: {},
};

/** The result of `initialize`, less its revision. */
export function standInHandshake(server: string): Fields {
  return Fields.of({ capabilities: CAPABILITIES, serverInfo: { name: server, version: VERSION } });
}

/** The reply to a request that needs no server, if this is one. */
export function standInReply(call: Call, server: string): Reply | undefined {
  if (call.method === "server/discover")
    return inEraOf(call, discovery(standInHandshake(server), false).result);
  if (call.method !== "tools/list") return emptyReply(call);
  return inEraOf(call, Fields.EMPTY.with({ tools: jsonArray([connectTool(server).json]) }));
}

export function connectTool(server: string): Fields {
  const description = `Logs you in to ${server}. Its tools appear once you have.`;
  return Fields.of({ name: CONNECT, description, inputSchema: { type: "object" } });
}

/** The reply of a server that has nothing of what the stand-in's capabilities promise. */
export function emptyReply(call: Call): Reply | undefined {
  const { method, era } = call;
  const { list, only } = factsOf(method);
  if (list) return inEraOf(call, Fields.of({ [list.items]: [] }));
  if (method === "completion/complete") return inEraOf(call, Fields.of({ completion: { values: [] } }));
  const acknowledged = only === era && (method === "ping" || method === "logging/setLevel");
  return acknowledged ? { result: Fields.EMPTY } : undefined;
}

export function toolText(call: Call, text: string, isError?: true): Reply {
  return inEraOf(call, Fields.of({ content: [{ type: "text", text }], isError }));
}

/** No client may cache it, since a login changes it. */
function inEraOf({ era, method }: Call, result = Fields.EMPTY): Reply {
  if (era === "legacy") return { result };
  const serverInfo = result.meta.get(Meta.serverInfo);
  return modernReply({ result }, serverInfo, factsOf(method).cacheable ? 0 : undefined);
}
