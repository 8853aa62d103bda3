/** What the bridge knows about each request that a client can send. */
import type { Era } from "./revisions.ts";

/** Where a list keeps its items. */
export interface ListFacts {
  /** The server's capability that offers the list. */
  readonly capability: "tools" | "prompts" | "resources";
  /** The result's member that holds the items, and each item's member that names it. */
  readonly items: string;
  readonly key: string;
}

export interface MethodFacts {
  /** Its name in metrics and traces. Unlike the method, this is never a client's own text. */
  readonly label: string;
  /** Set if only one era has it. */
  readonly only: Era | undefined;
  /** The parameter that names what it is about, which the header `Mcp-Name` mirrors. */
  readonly nameKey: "name" | "uri" | "taskId" | undefined;
  /** The list that describes what it names, with a schema that may mirror its arguments into headers. */
  readonly describedBy: { readonly method: string; readonly items: string } | undefined;
  /** It is a subscription: it runs until one side ends it, and its notifications carry its id. */
  readonly subscribes: boolean;
  /** The server may ask questions before it replies. */
  readonly mayAsk: boolean;
  /** Its modern result says for how long it may be cached. */
  readonly cacheable: boolean;
  readonly aboutTask: boolean;
  readonly list: ListFacts | undefined;
}

const UNKNOWN: MethodFacts = {
  label: "other",
  only: undefined,
  nameKey: undefined,
  describedBy: undefined,
  subscribes: false,
  mayAsk: false,
  cacheable: false,
  aboutTask: false,
  list: undefined,
};
const UNKNOWN_ABOUT_TASK: MethodFacts = { ...UNKNOWN, aboutTask: true };

function list(capability: ListFacts["capability"], items: string, key: string): Partial<MethodFacts> {
  return { cacheable: true, list: { capability, items, key } };
}

const ABOUT_EVENT: Partial<MethodFacts> = {
  only: "modern",
  nameKey: "name",
  describedBy: { method: "events/list", items: "events" },
};

const TABLE: Record<string, Partial<MethodFacts>> = {
  initialize: { only: "legacy" },
  ping: { only: "legacy" },
  "logging/setLevel": { only: "legacy" },
  "server/discover": { only: "modern", cacheable: true },
  "subscriptions/listen": { only: "modern", subscribes: true },
  "completion/complete": {},
  "tools/list": list("tools", "tools", "name"),
  "tools/call": { nameKey: "name", describedBy: { method: "tools/list", items: "tools" }, mayAsk: true },
  "prompts/list": list("prompts", "prompts", "name"),
  "prompts/get": { nameKey: "name", mayAsk: true },
  "resources/list": list("resources", "resources", "uri"),
  "resources/templates/list": list("resources", "resourceTemplates", "uriTemplate"),
  "resources/read": { nameKey: "uri", mayAsk: true, cacheable: true },
  "resources/subscribe": { only: "legacy" },
  "resources/unsubscribe": { only: "legacy" },
  "tasks/get": { aboutTask: true, nameKey: "taskId" },
  "tasks/cancel": { aboutTask: true, nameKey: "taskId" },
  "tasks/update": { aboutTask: true, nameKey: "taskId", only: "modern" },
  "tasks/list": { aboutTask: true },
  "tasks/result": { aboutTask: true },
  "events/list": { only: "modern" },
  "events/poll": ABOUT_EVENT,
  "events/stream": { ...ABOUT_EVENT, subscribes: true },
  "events/subscribe": ABOUT_EVENT,
  "events/unsubscribe": ABOUT_EVENT,
  "skills/list": {},
  "skills/get": {},
  "resources/directory/read": {},
};

const METHODS = new Map(
  Object.entries(TABLE).map(([label, facts]): [string, MethodFacts] => [
    label,
    { ...UNKNOWN, ...facts, label },
  ]),
);

/** The methods that list something. */
export const LISTS = [...METHODS.values()].flatMap(({ label, list }) =>
  list ? { method: label, ...list } : [],
);

/** Whether a method belongs to an extension that the bridge does not know, so that anything may be true of it. */
export function isUnknown(method: string): boolean {
  return !METHODS.has(method);
}

export function factsOf(method: string): MethodFacts {
  return METHODS.get(method) ?? (method.startsWith("tasks/") ? UNKNOWN_ABOUT_TASK : UNKNOWN);
}
