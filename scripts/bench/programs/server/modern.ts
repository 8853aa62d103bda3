// Revision 2026-07-28, which has no sessions.
import { encode, type Id, type Message, membersOf, type Outlet, type Params, result } from "./message.ts";
import { CAPABILITIES, question, run, SERVER_INFO, TOOLS, textResult } from "./tools.ts";

const REVISION = "2026-07-28";
const PREFIX = "io.modelcontextprotocol/";
const VERSION_KEY = `${PREFIX}protocolVersion`;
const CACHING = { ttlMs: 60_000, cacheScope: "public" };
const COMPLETE = `,${membersOf({ resultType: "complete", _meta: { [`${PREFIX}serverInfo`]: SERVER_INFO } })}`;
const DISCOVERY = membersOf({ supportedVersions: [REVISION], capabilities: CAPABILITIES, ...CACHING });
const LIST = Buffer.from(membersOf({ tools: TOOLS, ...CACHING }));

const listeners = new Map<Outlet, Id>();

const tag = (id: Id) => ({ _meta: { [`${PREFIX}subscriptionId`]: id } });

export function serveModern({ id, method, params = {} }: Message, outlet: Outlet): void {
  if (id === undefined) {
    if (method === "notifications/cancelled" && listeners.get(outlet) === params.requestId) {
      listeners.delete(outlet);
    }
    return;
  }
  const requested = params._meta?.[VERSION_KEY] ?? params.protocolVersion;
  if (requested !== REVISION) {
    const data = { supported: [REVISION], requested };
    outlet.end(encode({ id, error: { code: -32022, message: "Unsupported protocol version", data } }), 400);
  } else if (method === "tools/call") {
    call(id, params, outlet);
  } else if (method === "tools/list") {
    outlet.end(result(id, LIST, COMPLETE));
  } else if (method === "server/discover") {
    outlet.end(result(id, DISCOVERY, COMPLETE));
  } else if (method === "subscriptions/listen") {
    const notifications = params.notifications?.toolsListChanged ? { toolsListChanged: true } : {};
    if (notifications.toolsListChanged) listeners.set(outlet, id);
    const acknowledged = "notifications/subscriptions/acknowledged";
    outlet.push(encode({ method: acknowledged, params: { notifications, ...tag(id) } }));
  } else {
    outlet.end(encode({ id, error: { code: -32601, message: `No method ${method}` } }), 404);
  }
}

function call(id: Id, params: Params, outlet: Outlet): void {
  const members = run(params);
  const text = params.arguments?.text;
  const answer = params.inputResponses?.word;
  if (members !== undefined) {
    outlet.end(result(id, members, COMPLETE));
  } else if (params.name === "notify") {
    for (const [listener, listen] of listeners) {
      listener.push(encode({ method: "notifications/tools/list_changed", params: tag(listen) }));
    }
    outlet.end(result(id, textResult("sent"), COMPLETE));
  } else if (params.name !== "ask") {
    outlet.end(encode({ id, error: { code: -32602, message: `Cannot call ${params.name}` } }));
  } else if (answer) {
    outlet.end(result(id, textResult(`${text} ${answer.content?.word}`), COMPLETE));
  } else {
    outlet.end(
      result(id, membersOf({ resultType: "input_required", inputRequests: { word: question(text) } })),
    );
  }
}
