import type { Cluster } from "../../cluster/cluster.ts";
import type { Call, Caller, Handler, LegacyClient, LegacyService } from "../../protocol/call.ts";
import { detached, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { NULL_ID, type Reply } from "../../protocol/message.ts";
import { Meta, modernMeta } from "../../protocol/meta.ts";
import type { Profile } from "../../protocol/profile.ts";
import { MODERN } from "../../protocol/revisions.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import { discovery } from "../../protocol/translate/to-modern.ts";
import { Stop } from "../../runtime/stop.ts";
import type { Logger } from "../../telemetry/log.ts";
import { describeMerged } from "./describe.ts";
import { listen } from "./listen.ts";
import type { Member } from "./member.ts";
import { serveMerged } from "./merge.ts";
import { RememberedLists } from "./remembered.ts";
import { MergedSession } from "./session.ts";
import { MergedView, type MergeState } from "./view.ts";

/** Beyond this many, modern clients' views are dropped, oldest first. Each can be made again. */
const MAX_VIEWS = 5000;
/** How many different forms of one list are kept for other clients to share. */
const MAX_FORMS = 8;

interface ModernEntry {
  readonly view: MergedView;
  readonly closing: Stop;
  /** The endpoint's own requests go out in the name of the latest. */
  caller: Caller;
}

/** The backend of a merged endpoint. It keeps a view for each legacy session, and for each kind of modern client. */
export class MergeBackend implements Handler, MergeState {
  members: readonly Member[] = [];
  search = false;
  readonly remembered: RememberedLists;
  readonly overdue = new WeakSet<Member>();
  readonly #sessions = new Set<MergedSession>();
  readonly #views = new Map<string, ModernEntry>();
  /** Requests come in runs from one client, and a view's key is long. */
  #last:
    | { readonly entry: ModernEntry; readonly profile: Profile; readonly revision: string | undefined }
    | undefined;
  readonly #forms = new Map<string, Fields[]>();

  constructor(
    readonly identity: string,
    readonly cluster: Cluster,
    readonly log: Logger,
  ) {
    this.remembered = new RememberedLists(log);
  }

  /** Takes a modern client's request. */
  handle(call: Call): Promise<Reply> {
    const view = this.#viewOf(call);
    if (call.method === LISTEN) return listen(view, call);
    if (call.method === "server/discover")
      return describeMerged(view, call).then((result) => discovery(result, true));
    return serveMerged(view, call, this.search);
  }

  openSession(client: LegacyClient, record: SessionRecord): LegacyService {
    const session = new MergedSession(this, client, record);
    this.#sessions.add(session);
    void session.closed.then(() => this.#sessions.delete(session));
    return session;
  }

  /** Takes up the servers as a start or a reload has left them, and tells the clients. */
  update(members: readonly Member[], search: boolean): void {
    this.members = members;
    this.search = search;
    this.#forms.clear();
    for (const session of this.#sessions) session.reloaded();
    for (const { view } of this.#views.values()) view.reloaded();
  }

  readonly share = (name: string, result: Fields): Fields => {
    const forms = this.#forms.get(name) ?? [];
    const twin = forms.find(({ json }) => json === result.json);
    if (!twin) this.#forms.set(name, [result, ...forms.slice(0, MAX_FORMS - 1)]);
    return twin ?? result;
  };

  async close(): Promise<void> {
    for (const { closing } of this.#views.values()) closing.abort();
    await this.remembered.settled();
  }

  #viewOf(call: Call): MergedView {
    const { caller, revision, profile } = call;
    const last = this.#last;
    if (last?.entry.caller === caller && last.profile === profile && last.revision === revision)
      return last.entry.view;
    const entry = this.#entryOf(call);
    this.#last = { entry, profile, revision: MODERN.find((known) => known === revision) };
    return entry.view;
  }

  #entryOf({ caller, revision, profile, params }: Call): ModernEntry {
    const key = `${revision} ${caller.name.length} ${caller.name} ${profile.json}`;
    const known = this.#views.get(key);
    if (known) {
      known.caller = caller;
      return known;
    }

    const meta = {
      ...modernMeta(profile.json, detached(params.meta.get(Meta.clientInfo))),
      [Meta.protocolVersion]: toJson(revision),
    };
    // The view outlives this request, and must not keep its bytes.
    const ownRevision = detached(revision);
    const callOf = (method: string, params = Fields.EMPTY): Call => ({
      id: NULL_ID,
      method,
      params: params.withMeta(meta),
      caller: added.caller,
      revision: ownRevision,
      era: "modern",
      profile,
      signal: added.closing,
      notify() {},
    });
    const view = new MergedView(this, { key: detached(key), callOf, sessionOn: () => undefined });
    const added: ModernEntry = { view, closing: new Stop(), caller };
    this.#views.set(view.key, added);
    for (const [oldest, { view, closing }] of this.#views) {
      if (this.#views.size <= MAX_VIEWS || view === added.view) break;
      if (view.watchers.size > 0) continue;
      this.#views.delete(oldest);
      closing.abort();
    }
    return added;
  }
}
