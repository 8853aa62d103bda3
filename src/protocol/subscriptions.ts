import { BridgeError } from "./errors.ts";
import { toJson } from "./json/bytes.ts";
import { Fields } from "./json/fields.ts";
import { type Id, type Notification, notification, type Reply } from "./message.ts";
import { Meta } from "./meta.ts";

export const LISTEN = "subscriptions/listen";
export const ACKNOWLEDGED = "notifications/subscriptions/acknowledged";
export const RESOURCE_UPDATED = "notifications/resources/updated";

/**
 * A session's subscriptions go out as one filter, and this keeps that to half of the default request
 * limit.
 */
export const MAX_SUBSCRIPTIONS = 1024;
const MAX_URI_LENGTH = 4096;

/** The lists that announce their changes. */
export const CHANGING_LISTS = [
  { capability: "tools", filter: "toolsListChanged", method: "notifications/tools/list_changed" },
  { capability: "prompts", filter: "promptsListChanged", method: "notifications/prompts/list_changed" },
  { capability: "resources", filter: "resourcesListChanged", method: "notifications/resources/list_changed" },
] as const;

export type ChangingList = (typeof CHANGING_LISTS)[number];

/** The lists whose changes a server announces, by its result of `initialize` or `server/discover`. */
export function announcedLists(initializeResult: Fields): ChangingList[] {
  return CHANGING_LISTS.filter((list) => offers(initializeResult, list.capability, "listChanged"));
}

/** The lists that a server has. The bridge announces its own changes to them, such as a reload's, even if the server does not. */
export function offeredLists(initializeResult: Fields): ChangingList[] {
  const capabilities = initializeResult.object("capabilities");
  return CHANGING_LISTS.filter(({ capability }) => capabilities?.object(capability));
}

export function offersSubscriptions(initializeResult: Fields): boolean {
  return offers(initializeResult, "resources", "subscribe");
}

function offers(initializeResult: Fields, capability: string, flag: string): boolean {
  return initializeResult.object("capabilities")?.object(capability)?.get(flag) === "true";
}

/** The filter of a listen to these lists and resources. */
export function filterOf(lists: readonly ChangingList[], uris: readonly string[]): Fields {
  const flags = Object.fromEntries(lists.map((list) => [list.filter, true]));
  return Fields.of({ ...flags, resourceSubscriptions: uris.length > 0 ? uris : undefined });
}

/** The capability, and so the prefix of the methods, whose lists a notification outdates. */
export function changedBy(method: string): string | undefined {
  return CHANGING_LISTS.find((list) => list.method === method)?.capability;
}

/** Throws unless a legacy session that has these subscriptions may have this one too. */
export function checkSubscription(held: Pick<ReadonlySet<string>, "has" | "size">, uri: string): void {
  if (uri.length > MAX_URI_LENGTH) {
    throw new BridgeError("invalid_params", `"uri" must be a string of ${MAX_URI_LENGTH} characters at most`);
  }
  if (held.size >= MAX_SUBSCRIPTIONS && !held.has(uri)) {
    throw new BridgeError("no_room", `A session may subscribe to ${MAX_SUBSCRIPTIONS} resources at most`);
  }
}

export function stampNotification({ method, params }: Notification, listen: Id): Notification {
  return notification(method, params.withMeta({ [Meta.subscriptionId]: listen }));
}

/** A notification of the client's request `id`. If it names a subscription, that is by the bridge's own id so far. */
export function restamped(message: Notification, id: Id): Notification {
  return message.params.meta.has(Meta.subscriptionId) ? stampNotification(message, id) : message;
}

export function stampReply(reply: Reply, listen: Id): Reply {
  return reply.result ? { result: reply.result.withMeta({ [Meta.subscriptionId]: listen }) } : reply;
}

/** The start of a listen's stream. Nothing may precede the acknowledgement, and nothing be lost before it. */
export class ListenOpening {
  readonly #send: (message: Notification) => void;
  #early: Notification[] | undefined = [];

  constructor(send: (message: Notification) => void) {
    this.#send = send;
  }

  readonly notify = (message: Notification): void => {
    if (this.#early) this.#early.push(message);
    else this.#send(message);
  };

  acknowledge(agreed: Fields, taskIds: readonly string[]): void {
    const notifications = agreed.with({ taskIds: taskIds.length > 0 ? toJson(taskIds) : undefined });
    const early = this.#early ?? [];
    this.#early = undefined;
    this.#send(notification(ACKNOWLEDGED, Fields.of({ notifications })));
    for (const message of early) this.#send(message);
  }
}
