import type { Call } from "../../protocol/call.ts";
import { detached, type Json } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { CANCELLED_REPLY, EMPTY_REPLY, type Notification, type Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import type { Profile } from "../../protocol/profile.ts";
import { initializeParamsOf } from "../../upstream/connect/handshake.ts";
import { type ServerParts, Session } from "../../upstream/sessions/session.ts";
import { AskHistory } from "./ask-history.ts";
import { LegacyConnection } from "./connection.ts";
import { type Listener, Listeners } from "./listeners.ts";
import { SharedPages } from "./lists.ts";
import type { OpenCall } from "./open-call.ts";
import { askForRoots, fixedRoots, keyedByRoots, rootsApplied, rootsOf } from "./roots.ts";
import { sessionCapabilities } from "./session-profile.ts";
import { type PooledSession, type Send, SharedGroup } from "./shared-group.ts";
import { ToolStates } from "./tool-states.ts";

const MAX_INFO_BYTES = 16 * 1024;

/** Where the calls go that have one caller and key. */
type Destination = PooledSession | SharedGroup;

/** Puts a listen on a session. */
type Join = (session: PooledSession, connection: LegacyConnection) => void;

/** What a destination's sessions are opened with. */
interface Seed {
  readonly caller: string | undefined;
  /** What tells it from the caller's other destinations: the capabilities, and the roots if they count. */
  readonly key: string;
  readonly initializeParams: Fields;
  /** The client's answer to `roots/list`, if the roots count. */
  readonly roots?: Reply;
}

/** Finds the legacy session for a call, by the server's `sessions` mode. */
export class Pool {
  readonly #parts: ServerParts;
  /** By caller, and then by key. Sessions for all callers are under the empty name. */
  readonly #destinations = new Map<string, Map<string, Destination>>();
  readonly #toolStates: ToolStates;
  readonly #pages = new SharedPages();
  readonly #reserved = new Set<PooledSession>();
  readonly #keyedByRoots: boolean;
  readonly #listeners = new WeakMap<PooledSession, Listeners>();
  readonly #followers = new Set<Pick<Seed, "caller" | "key"> & { readonly join: Join }>();
  readonly #capabilities = new WeakMap<Profile, Json>();
  /** The first client settles them, since a later client must not get a second session. */
  #singleCapabilities: Json | undefined;

  constructor(parts: ServerParts) {
    this.#parts = parts;
    this.#keyedByRoots = keyedByRoots(parts.context);
    this.#toolStates = new ToolStates(parts.context);
  }

  /** What a session for this call would be opened with. */
  initializeParamsFor({ params, profile }: Call): Fields {
    // A session that serves several callers does not speak in the name of the first.
    const info = this.#parts.context.mode.perCaller ? params.meta.object(Meta.clientInfo) : undefined;
    const complete = info?.string("name") !== undefined && info.string("version") !== undefined;
    return initializeParamsOf(
      this.capabilitiesFor(profile),
      complete && info.json.length <= MAX_INFO_BYTES ? detached(info.json) : undefined,
    );
  }

  capabilitiesFor(profile: Profile): Json {
    let capabilities = this.#capabilities.get(profile);
    if (!capabilities) {
      const { context } = this.#parts;
      capabilities = this.#singleCapabilities ?? sessionCapabilities(context, profile);
      if (context.mode.runsOnce) this.#singleCapabilities = capabilities;
      this.#capabilities.set(profile, capabilities);
    }
    return capabilities;
  }

  has(caller: string, capabilities: Json): boolean {
    return [...(this.#destinations.get(caller)?.keys() ?? [])].some((key) => key.startsWith(capabilities));
  }

  /** Leaves to other replicas each session in which nothing is under way that they could not go on with. */
  handOver(): void {
    for (const destinations of this.#destinations.values()) {
      for (const destination of destinations.values())
        if (destination instanceof Session && destination.calls === (destination.current?.portableCalls ?? 0))
          destination.leave();
    }
  }

  /** Takes the place of the pool of a server that a reload has replaced. */
  succeed(earlier: Pool): void {
    this.#toolStates.succeed(earlier.#toolStates);
  }

  /** The limiter ends the sessions. */
  close(): Promise<void> {
    return this.#toolStates.close();
  }

  /** Sends a request that cannot carry questions. */
  send(call: Call, send: Send): Promise<Reply> {
    return this.#sessionFor(call).use(send);
  }

  /** Takes a call that may ask to its end. Nothing keeps `call`, which holds its HTTP request. */
  run(call: Call, open: OpenCall, send: Send): Promise<Reply> {
    return this.#keyedByRoots && call.profile.roots
      ? this.#runWithRoots(this.#seedFor(call), open, send)
      : runOn(this.#destination(call), open, send);
  }

  /** Resolves to the part of the filter that is in place, and the function that ends the listen. */
  async listen(call: Call, filter: Fields, notify: Call["notify"]): Promise<[Fields, () => void]> {
    const placed = new Map<PooledSession, Listener>();
    const join: Join = (session, connection) => {
      const listeners = this.#listeners.get(session) ?? new Listeners();
      this.#listeners.set(session, listeners);
      if (!placed.has(session)) placed.set(session, listeners.add(connection, filter, notify));
    };
    const own = this.#sessionFor(call);
    await own.use((connection) => {
      join(own, connection);
      return EMPTY_REPLY;
    });
    const unfollow =
      this.#keyedByRoots && call.profile.roots ? this.#followRoots(this.#seedFor(call), join) : undefined;
    const stop = () => {
      unfollow?.();
      for (const [session, listener] of placed) {
        this.#listeners.get(session)?.remove(listener, session.current);
        session.rest();
      }
    };
    const [agreed = Fields.EMPTY] = await Promise.all(Array.from(placed.values(), ({ agreed }) => agreed));
    return [agreed, stop];
  }

  /**
   * A listen cannot be asked for its roots, so it joins the caller's sessions for all roots, present and future.
   * Otherwise it would not hear of what its own client's calls change.
   */
  #followRoots({ caller, key }: Seed, join: Join): () => void {
    for (const [other, destination] of this.#destinations.get(caller ?? "") ?? []) {
      if (other.startsWith(key) && destination instanceof Session && destination.current)
        join(destination, destination.current);
    }
    const follower = { caller, key, join };
    this.#followers.add(follower);
    return () => this.#followers.delete(follower);
  }

  /** Nothing else tells two clients of one caller apart, so each call is asked. */
  async #runWithRoots(seed: Seed, open: OpenCall, send: Send): Promise<Reply> {
    const roots = await askForRoots(open);
    if (!roots) return open.outcome ?? CANCELLED_REPLY;
    const key = seed.key + roots.json;
    const destination =
      this.#destinations.get(seed.caller ?? "")?.get(key) ??
      this.#add({ ...seed, key, roots: { result: roots } });
    return runOn(destination, open, send);
  }

  #sessionFor(call: Call): PooledSession {
    const destination = this.#destination(call);
    return destination instanceof Session ? destination : destination.sessionFor(call.method);
  }

  #destination(call: Call): Destination {
    const caller = this.#parts.context.mode.perCaller ? call.caller.name : "";
    return (
      this.#destinations.get(caller)?.get(this.capabilitiesFor(call.profile)) ??
      this.#add(this.#seedFor(call))
    );
  }

  #seedFor(call: Call): Seed {
    return {
      caller: this.#parts.context.mode.perCaller ? call.caller.name : undefined,
      key: this.capabilitiesFor(call.profile),
      initializeParams: this.initializeParamsFor(call),
    };
  }

  #add(seed: Seed): Destination {
    const { context } = this.#parts;
    const { caller = "", key } = seed;
    const history = new AskHistory(context);
    const open = (ended: () => void) => this.#open(seed, history, ended);
    const emptied = () => {
      if (destinations.get(key) !== destination) return;
      destinations.delete(key);
      if (destinations.size === 0) this.#destinations.delete(caller);
    };
    const destinations = this.#destinations.get(caller) ?? new Map<string, Destination>();
    const destination = context.mode.pooled
      ? new SharedGroup(this.#parts, { history, reserved: this.#reserved, open, emptied })
      : open(emptied);
    this.#destinations.set(caller, destinations.set(key, destination));
    return destination;
  }

  #open(
    { caller, key, initializeParams, roots: given }: Seed,
    history: AskHistory,
    ended: () => void,
  ): PooledSession {
    const { context } = this.#parts;
    const declared = initializeParams.object("capabilities")?.has("roots");
    // A request that cannot carry questions has no roots to give.
    const roots = declared ? (given ?? (this.#keyedByRoots ? fixedRoots([]) : rootsOf(context))) : "none";
    const id = JSON.stringify([caller, key]);
    const own = caller === undefined ? undefined : this.#toolStates.open(caller, id);
    const listeners = () => this.#listeners.get(session);
    const broadcast = (message: Notification) => listeners()?.broadcast(message);
    const session: PooledSession = new Session(this.#parts, {
      caller,
      initializeParams,
      toolState: own?.state,
      toolRuns: own?.toolRuns,
      travels: { name: `caller:${id}`, isNew: false },
      attach: async (handshaken) => {
        const connection = new LegacyConnection(context, handshaken, {
          history,
          pages: this.#pages,
          roots,
          broadcast,
        });
        // Many servers ask for the roots as soon as they are initialised. That must precede the first call.
        if (declared) await connection.barrier.passed();
        if (given) await rootsApplied();
        await own?.connected(handshaken.portable?.resumed === true);
        await listeners()?.restore(connection);
        for (const follower of given ? this.#followers : []) {
          if (follower.caller === caller && key.startsWith(follower.key)) follower.join(session, connection);
        }
        return connection;
      },
      subscribed: () => Boolean(listeners()?.size),
      ended: () => {
        ended();
        own?.ended();
      },
    });
    return session;
  }
}

function runOn(destination: Destination, open: OpenCall, send: Send): Promise<Reply> {
  return destination instanceof Session
    ? destination.use(send, open.method === "tools/call")
    : destination.run(open, send);
}
