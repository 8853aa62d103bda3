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
  /** What a caller's grant must hold for it, besides the server itself. Tools are decided one by one. */
  readonly needs: "content" | "everything" | undefined;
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
  needs: "everything",
};
const UNKNOWN_ABOUT_TASK: MethodFacts = { ...UNKNOWN, aboutTask: true };

function list(capability: ListFacts["capability"], items: string, key: string): Partial<MethodFacts> {
  return { cacheable: true, list: { capability, items, key } };
}

/** Every caller that has the server may send it. */
const OPEN = { needs: undefined };
const CONTENT = { needs: "content" } as const;

const ABOUT_EVENT: Partial<MethodFacts> = {
  only: "modern",
  nameKey: "name",
  describedBy: { method: "events/list", items: "events" },
};

const TABLE: Record<string, Partial<MethodFacts>> = {
  initialize: { ...OPEN, only: "legacy" },
  ping: { ...OPEN, only: "legacy" },
  "logging/setLevel": { ...OPEN, only: "legacy" },
  "server/discover": { ...OPEN, only: "modern", cacheable: true },
  "subscriptions/listen": { ...OPEN, only: "modern", subscribes: true },
  "completion/complete": CONTENT,
  "tools/list": { ...OPEN, ...list("tools", "tools", "name") },
  "tools/call": {
    ...OPEN,
    nameKey: "name",
    describedBy: { method: "tools/list", items: "tools" },
    mayAsk: true,
  },
  "prompts/list": { ...CONTENT, ...list("prompts", "prompts", "name") },
  "prompts/get": { ...CONTENT, nameKey: "name", mayAsk: true },
  "resources/list": { ...CONTENT, ...list("resources", "resources", "uri") },
  "resources/templates/list": { ...CONTENT, ...list("resources", "resourceTemplates", "uriTemplate") },
  "resources/read": { ...CONTENT, nameKey: "uri", mayAsk: true, cacheable: true },
  "resources/subscribe": { ...CONTENT, only: "legacy" },
  "resources/unsubscribe": { ...CONTENT, only: "legacy" },
  "tasks/get": { ...OPEN, aboutTask: true, nameKey: "taskId" },
  "tasks/cancel": { ...OPEN, aboutTask: true, nameKey: "taskId" },
  "tasks/update": { ...OPEN, aboutTask: true, nameKey: "taskId", only: "modern" },
  "tasks/list": { ...OPEN, aboutTask: true },
  "tasks/result": { ...OPEN, aboutTask: true },
  "events/list": { only: "modern" },
  "events/poll": ABOUT_EVENT,
  "events/stream": { ...ABOUT_EVENT, subscribes: true },
  "events/subscribe": ABOUT_EVENT,
  "events/unsubscribe": ABOUT_EVENT,
  "skills/list": CONTENT,
  "skills/get": CONTENT,
  "resources/directory/read": CONTENT,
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
