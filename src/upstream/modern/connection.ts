import type { Call } from "../../protocol/call.ts";
import { Code } from "../../protocol/errors.ts";
import type { Json } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { codeOf, failed, LOG_MESSAGE, type Notification, type Reply } from "../../protocol/message.ts";
import { Meta, modernMeta } from "../../protocol/meta.ts";
import { factsOf, isUnknown, type MethodFacts } from "../../protocol/methods.ts";
import {
  checkParamHeaders,
  guessedNameHeader,
  type MirroredParam,
  paramHeaders,
} from "../../protocol/mirror.ts";
import { atRevision, modernRevisionsIn, withOwnRevisions } from "../../protocol/negotiation.ts";
import { tell } from "../../protocol/notifications.ts";
import type { Revisions } from "../../protocol/revisions.ts";
import { ACKNOWLEDGED, changedBy, LISTEN, RESOURCE_UPDATED } from "../../protocol/subscriptions.ts";
import { keepTools } from "../../protocol/tool-list.ts";
import { BoundedMap, ChurnSet } from "../../runtime/collections.ts";
import type { Deadline, Peer, RequestOptions } from "../../transport/peer.ts";
import { Cache, cacheKey } from "../cache.ts";
import { Catalog, mirroredBy } from "../catalog.ts";
import { BRIDGE_INFO, defaultReply, isRefusal } from "../connect/handshake.ts";
import { deadline } from "../context.ts";
import type { ServerParts } from "../sessions/session.ts";
import { SharedListens } from "./shared-listens.ts";

/** What legacy servers answer to a request from outside a session. */
const LEGACY_CODES = new Set<number | undefined>([-32000, Code.invalidRequest]);
const LEGACY_COMPLAINTS = /session|initiali[sz]|protocol version/i;
const RECHECK_ERA_MS = 1000;
const MAX_CATALOGS = 64;

type Describing = NonNullable<MethodFacts["describedBy"]>;

/** One connection to a modern server. Requests cross it as they are, at a revision that it speaks. */
export class ModernConnection {
  readonly peer: Peer;
  readonly #parts: ServerParts;
  readonly #http: boolean;
  readonly #deadline: Deadline;
  /** For legacy clients only, which cannot honour cache hints themselves. */
  readonly #cache = new Cache();
  readonly #catalogs = new BoundedMap<Json, Catalog>(MAX_CATALOGS);
  readonly #eventCatalogs = new BoundedMap<Json, Catalog>(MAX_CATALOGS);
  readonly #listens = new SharedListens((call) => this.#listen(call));
  /** The calls in flight, where nothing says which of them a log message is about. */
  readonly #running = new ChurnSet<Call>();
  #revisions: Revisions;
  #eraCheck: { readonly until: number; readonly modern: Promise<boolean> } | undefined;

  /** `logsSafe` says that all its callers may see each other's log messages. */
  constructor(parts: ServerParts, peer: Peer, logsSafe: boolean) {
    this.peer = peer;
    this.#parts = parts;
    this.#revisions = parts.connector.modernRevisions;
    this.#http = peer.channel.kind === "http";
    this.#deadline = deadline(parts.context, "callMs");
    const notification = (message: Notification) => {
      const sole = logsSafe && this.#running.size === 1 ? this.#running.first : undefined;
      if (sole && message.method === LOG_MESSAGE) tell(sole, message);
    };
    peer.events = { request: defaultReply, notification };
  }

  handle(call: Call): Promise<Reply> {
    const { method, era } = call;
    if (method === LISTEN) return era === "legacy" ? this.#listens.join(call) : this.#listen(call);
    const { describedBy, cacheable } = factsOf(method);
    if (describedBy) return this.#sendMirrored(call, describedBy);
    if (isUnknown(method)) return this.#send(call, call.mirrored ?? guessedNameHeader(call.params));
    return era === "legacy" && cacheable ? this.#cached(call) : this.#fetch(call);
  }

  #listen(call: Call): Promise<Reply> {
    const notify = (message: Notification) => {
      const changed = changedBy(message.method);
      if (changed === "tools") this.#catalogs.clear();
      if (changed) this.#cache.drop(changed);
      else if (message.method === RESOURCE_UPDATED) this.#cache.drop("resources/read");
      // Nothing announced what changed before this listen began.
      else if (message.method === ACKNOWLEDGED && call.era === "legacy") this.#cache.drop("");
      call.notify(message);
    };
    return this.#request(call, { signal: call.signal, notify, caller: call.caller.name });
  }

  /** Sends a request whose arguments may be mirrored into headers, such as a tool call. */
  async #sendMirrored(call: Call, list: Describing): Promise<Reply> {
    const { params, mirrored } = call;
    if (!this.#http) {
      if (mirrored) checkParamHeaders(await this.#mirroredFor(call, list), params, mirrored);
      return this.#send(call);
    }
    if (mirrored) return this.#send(call, mirrored);
    const reply = await this.#send(call, paramHeaders(await this.#mirroredFor(call, list), params));
    if (codeOf(reply) !== Code.headerMismatch) return reply;
    this.#catalogs.clear();
    this.#eventCatalogs.clear();
    return this.#send(call, paramHeaders(await this.#mirroredFor(call, list), params));
  }

  async #mirroredFor({ profile, params }: Call, list: Describing): Promise<readonly MirroredParam[]> {
    const catalogs = list.items === "tools" ? this.#catalogs : this.#eventCatalogs;
    let catalog = catalogs.get(profile.json);
    if (!catalog) {
      const meta = modernMeta(profile.json, BRIDGE_INFO);
      catalog = new Catalog(async (page) => {
        const reply = await this.#ask(list.method, page.withMeta(meta), { deadline: this.#deadline });
        // An event is described as a tool is, by a name and an `inputSchema`.
        return reply.result ? { result: reply.result.with({ tools: reply.result.get(list.items) }) } : reply;
      });
      catalogs.set(profile.json, catalog);
    }
    return (await catalog.facts(params.string("name") ?? "")).mirrored;
  }

  async #cached(call: Call): Promise<Reply> {
    const key = cacheKey(call.method, call.params);
    if (key === undefined) return this.#fetch(call);
    const common = `${key}${call.profile.json}`;
    const publicHit = this.#cache.get(common);
    if (publicHit) return publicHit;
    // A login may have made the bridge somebody else to the server.
    const own = `${common} ${call.caller.name} ${await this.#parts.context.logins?.credentials(call.caller.name)?.authorization()}`;
    const hit = this.#cache.get(own);
    if (hit) return hit;
    const { epoch } = this.#cache;
    const reply = await this.#fetch(call);
    const { result } = reply;
    if (result?.string("resultType") === "complete") {
      this.#cache.set(
        result.string("cacheScope") === "public" ? common : own,
        reply,
        result.number("ttlMs") ?? 0,
        epoch,
      );
    }
    return reply;
  }

  async #fetch(call: Call): Promise<Reply> {
    const reply = await this.#send(call);
    if (call.method === "server/discover" && reply.result) return { result: withOwnRevisions(reply.result) };
    if (call.method !== "tools/list") return reply;
    this.#catalogs.get(call.profile.json)?.shown(reply);
    // Over HTTP a client must drop tools with invalid annotations, and this call's client does not know of HTTP.
    if (!reply.result || !this.#http || call.mirrored) return reply;
    return { result: keepTools(reply.result, (tool) => this.#callable(Fields.parse(tool))) };
  }

  #callable(tool: Fields | undefined): boolean {
    const mirrored = mirroredBy(tool);
    if (Array.isArray(mirrored)) return true;
    this.#parts.context.log.warn({ tool: tool?.string("name"), ...mirrored }, "left a tool out of the list");
    return false;
  }

  async #send(call: Call, headers?: Call["mirrored"]): Promise<Reply> {
    if (!factsOf(call.method).subscribes) this.#running.add(call);
    const reply = await this.#request(call, {
      signal: call.signal,
      notify: call.notify,
      headers,
      caller: call.caller.name,
      deadline: this.#deadline,
    });
    this.#running.delete(call);
    return reply;
  }

  async #request({ method, params: given }: Call, options: RequestOptions): Promise<Reply> {
    // The server would read a client's `subscriptionId` as one of the bridge's ids, which may be another caller's.
    const params = given.meta.has(Meta.subscriptionId)
      ? given.withMeta({ [Meta.subscriptionId]: undefined })
      : given;
    let reply = await this.#ask(method, params, options);
    // The server has turned the revision down. In a rolling upgrade it may even be one that it lists.
    const offered = codeOf(reply) === Code.unsupportedVersion && modernRevisionsIn(reply);
    if (offered) {
      this.#revisions = offered;
      reply = await this.#ask(method, params, options);
    }
    if (reply.result || !this.#http) return reply;
    const suspect = reply.failure
      ? isRefusal(reply.failure)
      : LEGACY_CODES.has(codeOf(reply)) && LEGACY_COMPLAINTS.test(reply.error.string("message") ?? "");
    return suspect && !(await this.#stillModern()) ? failed(this.#parts.connector.changedEra()) : reply;
  }

  #ask(method: string, params: Fields, options: RequestOptions): Promise<Reply> {
    return this.peer.request(method, atRevision(params, this.#revisions), options);
  }

  /** An HTTP server can be swapped for a legacy one with no sign but its errors. */
  #stillModern(): Promise<boolean> {
    if (!this.#eraCheck || performance.now() > this.#eraCheck.until) {
      const modern = this.#parts.connector.stillModern(this.peer).catch(() => true);
      this.#eraCheck = { until: performance.now() + RECHECK_ERA_MS, modern };
    }
    return this.#eraCheck.modern;
  }
}
