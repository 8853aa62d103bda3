import type { Call } from "../../protocol/call.ts";
import { detached } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import type { Clock } from "../../runtime/clock.ts";
import { fingerprintOf } from "./copies.ts";
import { TOOLS } from "./kinds.ts";
import type { Member } from "./member.ts";
import { REWRITE_MS, type RememberedLists, type Results } from "./remembered.ts";

const DAY_MS = 24 * 3_600_000;

/** What a memory has from the client that it serves. */
export interface Rememberer {
  /** A request of the endpoint's own, in the client's name. */
  callOf(method: string, params?: Fields): Call;
  /** What sets this client's lists apart from those of others. */
  readonly key: string;
  readonly clock: Clock;
  readonly remembered: Pick<RememberedLists, "recall" | "remember">;
  /** The servers that some client has waited for in vain, and that have not listed their tools since. */
  readonly overdue: WeakSet<Member>;
}

/** What one run leaves to the next about one server and one kind of client, and for how long that will do. */
export class SourceMemory {
  readonly #member: Member;
  readonly #client: Rememberer;
  /** The client's roots as the server was given them, in this run or the remembered one. Unset if it never asked. */
  #roots: Fields | undefined;
  #staleAt = Number.POSITIVE_INFINITY;
  /** The fingerprints of the lists in the file, and when that was written. */
  #saved: { readonly content: string; readonly at: number } | undefined;
  #writtenKey: string | undefined;

  constructor(member: Member, client: Rememberer) {
    this.#member = member;
    this.#client = client;
  }

  /** Whether what was recalled is a day old. */
  get stale(): boolean {
    return this.#client.clock.now > this.#staleAt;
  }

  /** Whether the server has asked for the client's roots, so that its lists may depend on them. */
  get hasRoots(): boolean {
    return this.#roots !== undefined;
  }

  /** Whether this answer to `roots/list` has the roots that the lists were made for. */
  fitsRoots(reply: Reply): boolean {
    return rootsIn(reply).json === this.#roots?.json;
  }

  noteRoots(reply: Reply): void {
    this.#roots = rootsIn(reply);
  }

  /** A client has waited for the server in vain. If it has never listed anything, the next run is told so too. */
  noteOverdue(): void {
    if (!this.#saved && !this.#client.overdue.has(this.#member)) void this.#write({ overdue: Fields.EMPTY });
    this.#client.overdue.add(this.#member);
  }

  async recall(): Promise<Results> {
    const key = await this.#key();
    const recalled = key === undefined ? undefined : await this.#client.remembered.recall(key);
    if (recalled?.results.overdue) this.#client.overdue.add(this.#member);
    if (!recalled || recalled.results.overdue) return {};
    const { roots, ...lists } = recalled.results;
    const at = this.#client.clock.now - recalled.ageMs;
    this.#roots = roots;
    this.#staleAt = at + DAY_MS;
    this.#saved = { content: contentOf(recalled.results), at };
    return lists;
  }

  remember(lists: Results): void {
    const results = { ...lists, roots: this.#roots };
    const [content, at] = [contentOf(results), this.#client.clock.now];
    if (content === this.#saved?.content && at - this.#saved.at < REWRITE_MS) return;
    this.#saved = { content, at };
    void this.#write(results);
  }

  async #write(results: Results): Promise<void> {
    const key = await this.#key();
    this.#writtenKey ??= key;
    // A session that has seen a login or a logout is not what a fresh one would be.
    if (key !== undefined && key === this.#writtenKey) this.#client.remembered.remember(key, results);
  }

  /** Undefined if the server's lists are not to be remembered, or the login to it cannot be read. */
  #key(): Promise<string | undefined> {
    return this.#member.listsDependOn(this.#client.callOf(TOOLS.method).caller).then(
      (server) => server && JSON.stringify([server, this.#client.key]),
      () => undefined,
    );
  }
}

function contentOf(results: Results): string {
  return Object.values(results)
    .flatMap((result) => (result ? fingerprintOf(result) : []))
    .join();
}

/** The part of a client's answer to `roots/list` that a list may depend on. */
function rootsIn({ result }: Reply): Fields {
  return Fields.EMPTY.with({ roots: detached(result?.get("roots")) });
}
