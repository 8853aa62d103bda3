/** A modern client's `subscriptions/listen` on a merged endpoint. */
import type { Call } from "../../protocol/call.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { COMPLETE_REPLY, type Notification, notification, type Reply } from "../../protocol/message.ts";
import { requireTasks } from "../../protocol/profile.ts";
import {
  ACKNOWLEDGED,
  CHANGING_LISTS,
  changedBy,
  filterOf,
  ListenOpening,
  RESOURCE_UPDATED,
} from "../../protocol/subscriptions.ts";
import { doubling, FORGIVEN_MS } from "../../runtime/backoff.ts";
import { within } from "../../runtime/deadline.ts";
import { Scope } from "../../runtime/scope.ts";
import { aborted, follow } from "../../runtime/stop.ts";
import { servedUri } from "./member.ts";
import { withTaskId, withText } from "./rewrite.ts";
import { FIRST_WAIT_MS, type ListSource, WAIT_MS } from "./source.ts";
import type { MergedView, Watcher } from "./view.ts";

const retryMs = doubling(500, 30_000);

/** What the client wants to hear from one server, by that server's own names. */
interface Wanted {
  /** Each with the URI under which the client knows it. */
  readonly uris: Map<string, string>;
  readonly taskIds: string[];
}

/**
 * Listens to each server that has a resource or a task of the filter, and for list changes to each that is
 * running or starts later. The stream outlasts any of those listens. It ends only if a reload takes away a
 * server with one of its resources or tasks, so that the client asks for them again.
 */
export async function listen(view: MergedView, call: Call): Promise<Reply> {
  const filter = call.params.object("notifications") ?? Fields.EMPTY;
  const lists = CHANGING_LISTS.filter((list) => filter.get(list.filter) === "true");
  const opening = new ListenOpening(call.notify);
  const scope = new Scope();
  const unfollow = follow(call.signal, scope);
  /** What ends with each source: its listen for list changes, or the whole stream. */
  const endsWith = new Map<ListSource, Scope>();
  const listenTo = (source: ListSource, asked: Fields, uris?: Wanted["uris"]) => {
    const signal = uris ? scope : (endsWith.get(source) ?? new Scope(scope));
    endsWith.set(source, signal);
    return keepListening(
      source,
      { ...call, params: call.params.with({ notifications: asked }), signal },
      signal,
      (message) => forward(view, call, source, uris, message).then(opening.notify),
    );
  };
  const watcher: Watcher = {
    announce: (list) => lists.includes(list) && opening.notify(notification(list.method)),
    woke: async (source) => lists.length > 0 && listenTo(source, filterOf(lists, [])),
    dropped(source) {
      endsWith.get(source)?.abort();
      endsWith.delete(source);
    },
  };
  view.watchers.add(watcher);

  try {
    const running = view
      .sources(call)
      .filter(({ awake }) => awake)
      .map((source) => watcher.woke?.(source));
    const parts = Array.from(
      await wantedBySource(view, call, filter),
      async ([source, { uris, taskIds }]) => {
        const asked = filterOf([], [...uris.keys()]).with({
          taskIds: taskIds.length > 0 ? toJson(taskIds) : undefined,
        });
        const agreed = (await within(FIRST_WAIT_MS, listenTo(source, asked, uris))) ?? Fields.EMPTY;
        return {
          uris: agreed.strings("resourceSubscriptions").flatMap((uri) => uris.get(uri) ?? []),
          taskIds: agreed.strings("taskIds").map(source.markTask),
        };
      },
    );
    const [agreed] = await Promise.all([Promise.all(parts), within(WAIT_MS, Promise.all(running))]);
    opening.acknowledge(
      filterOf(
        lists,
        agreed.flatMap(({ uris }) => uris),
      ),
      agreed.flatMap(({ taskIds }) => taskIds),
    );
    await aborted(scope);
    return COMPLETE_REPLY;
  } finally {
    view.watchers.delete(watcher);
    unfollow();
    scope.abort();
  }
}

/** A URI or a task that is nobody's is left out, and so is missing from the acknowledgement. */
async function wantedBySource(
  view: MergedView,
  call: Call,
  filter: Fields,
): Promise<Map<ListSource, Wanted>> {
  const bySource = new Map<ListSource, Wanted>();
  const wantedOf = (source: ListSource) => {
    const wanted: Wanted = bySource.get(source) ?? { uris: new Map(), taskIds: [] };
    bySource.set(source, wanted);
    return wanted;
  };
  for (const uri of filter.strings("resourceSubscriptions")) {
    call.signal.throwIfAborted();
    const target = await view.uris.resolve(call, uri).catch(() => undefined);
    if (target) wantedOf(target.source).uris.set(target.key, uri);
  }
  for (const id of filter.strings("taskIds")) {
    requireTasks(call.profile);
    const target = view.ownerOfTask(call, id);
    if (target) wantedOf(target.source).taskIds.push(target.key);
  }
  return bySource;
}

/**
 * Listens to one server, and again whenever that ends for any reason but the server's refusal. Resolves to the
 * filter that it first agreed to.
 */
function keepListening(
  source: ListSource,
  call: Call,
  scope: Scope,
  tell: (message: Notification) => void,
): Promise<Fields> {
  return new Promise((resolve) => {
    let attempts = 0;
    const notify = (message: Notification) => {
      if (message.method !== ACKNOWLEDGED) return tell(message);
      const agreed = message.params.object("notifications") ?? Fields.EMPTY;
      resolve(agreed);
      if (attempts === 0) return;
      // What changed while nobody listened was not announced.
      for (const list of CHANGING_LISTS) if (agreed.has(list.filter)) tell(notification(list.method));
      for (const uri of agreed.strings("resourceSubscriptions"))
        tell(notification(RESOURCE_UPDATED, Fields.of({ uri })));
    };
    const loop = async () => {
      for (let failures = 0; ; attempts++) {
        const began = performance.now();
        const reply = await source.member.screen({ ...call, notify }, (sent) => source.consult(sent));
        resolve(Fields.EMPTY);
        if (source.member.closing || (reply.error && !reply.failure)) return;
        failures = performance.now() - began > FORGIVEN_MS ? 0 : failures + 1;
        await scope.sleep(retryMs(failures));
      }
    };
    loop().catch(() => resolve(Fields.EMPTY));
  });
}

async function forward(
  view: MergedView,
  call: Call,
  source: ListSource,
  uris: Wanted["uris"] | undefined,
  { method, params }: Notification,
): Promise<Notification> {
  const changed = changedBy(method);
  if (changed) source.heard(changed);
  if (method === RESOURCE_UPDATED)
    return notification(
      method,
      withText(params, "uri", (uri) => servedUri(source.member, uris, uri)),
    );
  const described = withTaskId(params, source.markTask, true);
  return notification(method, await view.uris.withLinks(call, source, described));
}
