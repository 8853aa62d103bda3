import type { Call } from "../../protocol/call.ts";
import { Code, methodNotFound } from "../../protocol/errors.ts";
import { detached, quoted, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { codeOf, failed, type Notification, notification, type Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import { factsOf } from "../../protocol/methods.ts";
import { CONNECT, isReadOnly } from "../../protocol/tool-list.ts";
import { legacyError } from "../../protocol/translate/to-legacy.ts";
import { modernReply } from "../../protocol/translate/to-modern.ts";
import { Stop } from "../../runtime/stop.ts";
import { BRIDGE_INFO } from "../../upstream/connect/handshake.ts";
import { checkTaskRequest, unknownHandle } from "../../upstream/handles.ts";
import { formatCursor, joinLists, type Located, type MergedCursor, parseCursor } from "./join.ts";
import { contentsOf, EVENTS, KINDS, type Kind, PROMPTS, TOOLS } from "./kinds.ts";
import { markedUri, mergedName } from "./member.ts";
import { hasLinks, withEach, withRelatedTask, withTaskId, withText, withUris } from "./rewrite.ts";
import { CALL, CALL_READ_ONLY, SEARCH, SEARCH_TOOLS, searchTools } from "./search.ts";
import type { ListSource } from "./source.ts";
import { type MergedView, unknownItem } from "./view.ts";

/** A client that does not listen for changes sees a late server after this long. */
const LIST_TTL_MS = 5000;
/** The longest that a client can have a list wait for its servers. */
const MAX_WAIT_MS = 600_000;
const NO_COMPLETIONS = Fields.of({ completion: { values: [] } });
const modernLists = new WeakMap<Fields, Reply>();

/**
 * Takes a request of either era to the server that it is about, or answers it from all of them. With `search`,
 * three tools stand for all the others.
 */
export function serveMerged(view: MergedView, call: Call, search: boolean): Promise<Reply> {
  const { method, params } = call;
  const { aboutTask, describedBy } = factsOf(method);
  if (method === "tools/call") return search ? callSearchTool(view, call) : toNamed(view, call, TOOLS);
  if (method === "prompts/get") return toNamed(view, call, PROMPTS);
  if (describedBy) return toNamed(view, call, EVENTS);
  if (aboutTask) return toTask(view, call);
  if (method === "completion/complete") return complete(view, call);
  if (method === TOOLS.method && search) return Promise.resolve(ownReply(call, SEARCH_TOOLS, LIST_TTL_MS));
  const kind = KINDS.get(method);
  if (kind) return list(view, call, kind);
  if (params.string("uri") !== undefined) return toResource(view, call);
  throw methodNotFound();
}

/** A result that the endpoint has made itself, in the client's era. */
function ownReply({ session }: Call, result: Fields, ttlMs?: number): Reply {
  return session ? { result } : modernReply({ result }, BRIDGE_INFO, ttlMs);
}

async function list(view: MergedView, call: Call, kind: Kind): Promise<Reply> {
  const cursor = call.params.string("cursor");
  if (cursor) return ownReply(call, await laterPage(view, call, kind, parseCursor(cursor)), 0);
  const waitMs = call.params.meta.number(Meta.waitMs);
  if (waitMs) return ownReply(call, await view.currentList(call, kind, Math.min(waitMs, MAX_WAIT_MS)), 0);
  const { result } = await view.listing(call, kind, true);
  // A list may be a megabyte, which is not worth building twice.
  const reply = (call.session ? undefined : modernLists.get(result)) ?? ownReply(call, result, LIST_TTL_MS);
  if (!call.session) modernLists.set(result, reply);
  return reply;
}

/** The first page has all of each list, unless that runs to hundreds of pages. Those go on one server at a time. */
async function laterPage(
  view: MergedView,
  call: Call,
  kind: Kind,
  [[name, cursor] = ["", ""], ...rest]: MergedCursor,
): Promise<Fields> {
  const [source] = view.sources(call, (member) => member.name === name);
  const asked = { ...call, params: call.params.with({ cursor: toJson(cursor) }) };
  const list = (await source?.member.screen(asked, (sent) => source.consult(sent)))?.result;
  const { result } = joinLists(kind, source && list ? [{ source, list }] : [], view.uris);
  const next = list?.string("nextCursor");
  return result.with({ nextCursor: formatCursor(next ? [[name, next], ...rest] : rest) });
}

function toNamed(view: MergedView, call: Call, kind: Kind): Promise<Reply> {
  call.params.refuseLookalikes("name");
  const name = call.params.string("name") ?? "";
  const send = (target: Located) =>
    kind === EVENTS ? toEvent(view, call, target, name) : sendNamed(view, call, target);
  const known = view.resolved(call, kind, name);
  return known ? send(known) : view.resolve(call, kind, name).then(send);
}

function sendNamed(view: MergedView, call: Call, { source, key }: Located): Promise<Reply> {
  return send(view, call, source, call.params.with({ name: quoted(key) }));
}

async function toEvent(view: MergedView, call: Call, target: Located, name: string): Promise<Reply> {
  const rename = (event: Fields) => withText(event, "name", () => name);
  const notify = ({ method, params }: Notification) => call.notify(notification(method, rename(params)));
  const reply = await sendNamed(view, { ...call, notify }, target);
  return reply.result ? { result: withEach(reply.result, "events", rename) } : reply;
}

async function toResource(view: MergedView, call: Call): Promise<Reply> {
  const { method, params, session } = call;
  params.refuseLookalikes("uri");
  const uri = params.string("uri") ?? "";
  let target: Located;
  try {
    target = await view.uris.resolve(call, uri);
  } catch (error) {
    return session ? legacyError(method, failed(error), "") : failed(error);
  }
  const { source, key } = target;
  const reply = await send(
    view,
    call,
    source,
    withText(params, "uri", () => key),
  );
  if (reply.result && method === "resources/subscribe")
    source.session?.subscribed.set(detached(key), detached(uri));
  if (method === "resources/unsubscribe") source.session?.subscribed.delete(key);
  if (!reply.result || (key === uri && method === "resources/read")) return reply;
  const served = (own: string) =>
    key === uri ? view.uris.listed(source.member, own) : markedUri(source.member, own);
  return { result: withUris(reply.result, served) };
}

async function complete(view: MergedView, call: Call): Promise<Reply> {
  const ref = call.params.object("ref") ?? Fields.EMPTY;
  const isPrompt = ref.string("type") === "ref/prompt";
  const key = isPrompt ? "name" : "uri";
  const named = ref.string(key) ?? "";
  const target = await (isPrompt ? view.resolve(call, PROMPTS, named) : view.uris.resolve(call, named));
  const reply = await send(
    view,
    call,
    target.source,
    call.params.with({ ref: withText(ref, key, () => target.key) }),
  );
  // The endpoint has offered completions in every server's name.
  return codeOf(reply) === Code.methodNotFound ? ownReply(call, NO_COMPLETIONS) : reply;
}

function toTask(view: MergedView, call: Call): Promise<Reply> {
  if (!call.session) checkTaskRequest(call);
  call.params.refuseLookalikes("taskId");
  const target = view.ownerOfTask(call, call.params.string("taskId") ?? "");
  if (!target) throw unknownHandle("taskId");
  const params = withRelatedTask(call.params.with({ taskId: toJson(target.key) }), () => target.key);
  return send(view, call, target.source, params);
}

/** `call_tool` crosses as the call that it stands for, so questions, progress and tasks need nothing more. */
async function callSearchTool(view: MergedView, call: Call): Promise<Reply> {
  const { params } = call;
  const tool = params.string("name");
  const args = params.object("arguments") ?? Fields.EMPTY;
  const refusal = (text: string) =>
    ownReply(call, Fields.of({ content: [{ type: "text", text }], isError: true }));
  if (tool === SEARCH) {
    const found = await searchTools((await view.listing(call, TOOLS, false)).result, args);
    return typeof found === "string" ? refusal(found) : ownReply(call, found);
  }
  // An MCP App, or a client that knows the names, calls a tool directly.
  if (tool !== CALL && tool !== CALL_READ_ONLY) return toNamed(view, call, TOOLS);

  const name = args.string("name");
  if (name === undefined) return refusal('"name" must be the name of a tool, as search_tools gives it');
  if (args.has("arguments") && !args.object("arguments")) return refusal('"arguments" must be an object');
  const { source, key } = view.resolved(call, TOOLS, name) ?? (await view.resolve(call, TOOLS, name));
  const inner = params.with({ name: quoted(key), arguments: args.get("arguments") ?? Fields.EMPTY });
  const direct = { ...call, mirrored: undefined };
  const hidden = source.member.hidesTool({ ...call, params: inner });
  if (hidden && tool === CALL_READ_ONLY) throw unknownItem(TOOLS, name);
  if (!source.used && !hidden) await source.prepare();
  // A remembered hint is not good enough to approve a call.
  const list = tool === CALL_READ_ONLY ? await source.current(TOOLS) : source.known(TOOLS);
  if (tool === CALL_READ_ONLY && !list) {
    const { name } = source.member;
    return refusal(
      `The server "${name}" gave no list of its tools, so it is not known whether this one is read-only. It has not run`,
    );
  }
  const seen = list && (await view.screened(call, TOOLS, source, async () => list));
  const tools = seen && contentsOf(TOOLS, seen).items;
  const definition = tools?.get(key)?.fields;
  if (tool === CALL_READ_ONLY && !definition) {
    if (tools?.size !== 1 || !tools.has(CONNECT)) throw unknownItem(TOOLS, name);
    const { member } = source;
    return refusal(`${member.name} needs a login. Run ${mergedName(member, CONNECT)} with ${CALL} first`);
  }
  if (tool === CALL_READ_ONLY && !isReadOnly(definition)) {
    return refusal(`${name.slice(0, 200)} is not marked read-only, and has not run. Use ${CALL} for it`);
  }
  const needsTask = definition?.object("execution")?.string("taskSupport") === "required";
  if (!call.session || !needsTask || params.has("task")) return send(view, direct, source, inner);

  // A legacy client asks for a task only if the tool that it calls says so, and `call_tool` cannot.
  const created = await send(view, direct, source, inner.with({ task: Fields.EMPTY }));
  const taskId = created.result?.object("task")?.get("taskId");
  if (!taskId) return created;
  const about = { ...direct, params: Fields.EMPTY.with({ taskId }) };
  const reply = await toTask(view, { ...about, method: "tasks/result" });
  if (call.signal.aborted)
    void toTask(view, { ...about, method: "tasks/cancel", signal: new Stop() }).catch(failed);
  return reply.result ? { result: reply.result.withMeta({ [Meta.relatedTask]: undefined }) } : reply;
}

/** Sends a client's request to a server, and makes the ids and links in its reply lead back there. */
async function send(view: MergedView, call: Call, source: ListSource, params: Fields): Promise<Reply> {
  const { member, session } = source;
  if (call.routed) call.routed.server = member.name;
  if (!source.used && !member.hidesTool({ ...call, params })) await source.prepare();
  // A reload may have come while the server was starting.
  const present = member.closing ? view.successorOf(call, source) : source;
  if (present !== source) return send(view, call, present, params);
  const reply = await member.serve({ ...call, params, session });
  if (!reply.result) return reply;
  let result = withTaskId(reply.result, source.markTask, factsOf(call.method).aboutTask);
  if (hasLinks(result)) result = await view.uris.withLinks(call, source, result);
  return result === reply.result ? reply : { result };
}
