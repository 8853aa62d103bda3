import type { Cluster } from "../../cluster/cluster.ts";
import type { Call, Handler, LegacyClient, LegacyService } from "../../protocol/call.ts";
import type { Reply } from "../../protocol/message.ts";
import type { SessionRecord } from "../../protocol/session-record.ts";
import { LISTEN } from "../../protocol/subscriptions.ts";
import { discovery } from "../../protocol/translate/to-modern.ts";
import { REAL_CLOCK } from "../../runtime/clock.ts";
import type { Logger } from "../../telemetry/log.ts";
import { Copies } from "./copies.ts";
import { describeMerged } from "./describe.ts";
import { listen } from "./listen.ts";
import type { Member } from "./member.ts";
import { serveMerged } from "./merge.ts";
import { ModernViews } from "./modern-views.ts";
import { RememberedLists } from "./remembered.ts";
import { MergedSession } from "./session.ts";
import type { MergeState } from "./view.ts";

/** The backend of a merged endpoint. It keeps a view for each legacy session, and for each kind of modern client. */
export class MergeBackend implements Handler, MergeState {
  members: readonly Member[] = [];
  search = false;
  readonly clock = REAL_CLOCK;
  readonly copies = new Copies();
  readonly remembered: RememberedLists;
  readonly overdue = new WeakSet<Member>();
  readonly #sessions = new Set<MergedSession>();
  readonly #views: ModernViews;

  constructor(
    readonly identity: string,
    readonly cluster: Cluster,
    readonly log: Logger,
    idleMs: number,
  ) {
    this.remembered = new RememberedLists(log, this.copies);
    this.#views = new ModernViews(this, idleMs);
  }

  /** Takes a modern client's request. */
  handle(call: Call): Promise<Reply> {
    const view = this.#views.viewOf(call);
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
    for (const session of this.#sessions) session.reloaded();
    this.#views.reloaded();
  }

  async close(): Promise<void> {
    this.#views.close();
    await this.remembered.settled();
  }
}
