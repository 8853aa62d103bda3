import type { Call } from "../../protocol/call.ts";
import { detached, type Json } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { EMPTY_REPLY, type Notification, type Reply } from "../../protocol/message.ts";
import { Meta } from "../../protocol/meta.ts";
import type { Profile } from "../../protocol/profile.ts";
import { initializeParamsOf } from "../../upstream/connect/handshake.ts";
import { type ServerParts, Session } from "../../upstream/sessions/session.ts";
import { AskHistory } from "./ask-history.ts";
import { LegacyConnection } from "./connection.ts";
import { type Listener, Listeners } from "./listeners.ts";
import type { OpenCall } from "./open-call.ts";
import { sessionCapabilities } from "./session-profile.ts";
import { type LegacySession, type Send, SharedGroup } from "./shared-group.ts";

const MAX_INFO_BYTES = 16 * 1024;

type Place = LegacySession | SharedGroup;

/** Finds the legacy session for a call, by the server's `sessions` mode. */
export class Pool {
  readonly #parts: ServerParts;
  /** By caller, and then by capabilities. Sessions for all callers are under the empty name. */
  readonly #places = new Map<string, Map<Json, Place>>();
  readonly #listeners = new WeakMap<LegacySession, Listeners>();
  readonly #capabilities = new WeakMap<Profile, Json>();

  constructor(parts: ServerParts) {
    this.#parts = parts;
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
      capabilities = sessionCapabilities(this.#parts.context, profile);
      this.#capabilities.set(profile, capabilities);
    }
    return capabilities;
  }

  has(caller: string, capabilities: Json): boolean {
    return this.#places.get(caller)?.has(capabilities) ?? false;
  }

  /** Sends a request that cannot carry questions. */
  send(call: Call, send: Send): Promise<Reply> {
    return this.#sessionFor(call).use(send);
  }

  /** Takes a call that may ask to its end. Nothing keeps `call`, which holds its HTTP request. */
  run(call: Call, open: OpenCall, send: Send): Promise<Reply> {
    const place = this.#place(call);
    return place instanceof Session ? place.use(send, open.method === "tools/call") : place.run(open, send);
  }

  /** Resolves to the part of the filter that is in place, and the function that ends the listen. */
  async listen(call: Call, filter: Fields, notify: Call["notify"]): Promise<[Fields, () => void]> {
    const session = this.#sessionFor(call);
    const listeners = this.#listeners.get(session) ?? new Listeners();
    this.#listeners.set(session, listeners);
    let listener!: Listener;
    await session.use((connection) => {
      listener = listeners.add(connection, filter, notify);
      return EMPTY_REPLY;
    });
    const stop = () => {
      listeners.remove(listener, session.current);
      session.rest();
    };
    return [await listener.agreed, stop];
  }

  #sessionFor(call: Call): LegacySession {
    const place = this.#place(call);
    return place instanceof Session ? place : place.sessionFor(call.method);
  }

  #place(call: Call): Place {
    const caller = this.#parts.context.mode.perCaller ? call.caller.name : undefined;
    const capabilities = this.capabilitiesFor(call.profile);
    return (
      this.#places.get(caller ?? "")?.get(capabilities) ??
      this.#add(caller, capabilities, this.initializeParamsFor(call))
    );
  }

  #add(caller: string | undefined, capabilities: Json, initializeParams: Fields): Place {
    const { context } = this.#parts;
    const history = new AskHistory(context);
    const open = (ended: () => void) => this.#open(caller, initializeParams, history, ended);
    const remove = () => this.#remove(caller ?? "", capabilities);
    const place = context.mode.pooled ? new SharedGroup(this.#parts, history, open, remove) : open(remove);
    const places = this.#places.get(caller ?? "") ?? new Map<Json, Place>();
    this.#places.set(caller ?? "", places.set(capabilities, place));
    return place;
  }

  #open(
    caller: string | undefined,
    initializeParams: Fields,
    history: AskHistory,
    ended: () => void,
  ): LegacySession {
    const declaresRoots = initializeParams.object("capabilities")?.has("roots") ?? false;
    const listeners = () => this.#listeners.get(session);
    const broadcast = (message: Notification) => listeners()?.broadcast(message);
    const session: LegacySession = new Session(this.#parts, {
      caller,
      initializeParams,
      attach: async (handshaken) => {
        const connection = new LegacyConnection(this.#parts.context, handshaken, {
          history,
          declaresRoots,
          broadcast,
        });
        // Many servers ask for the roots as soon as they are initialised. That must precede the first call.
        if (declaresRoots) await connection.barrier.passed();
        await listeners()?.restore(connection);
        return connection;
      },
      subscribed: () => Boolean(listeners()?.size),
      ended,
    });
    return session;
  }

  #remove(caller: string, capabilities: Json): void {
    const places = this.#places.get(caller);
    places?.delete(capabilities);
    if (places?.size === 0) this.#places.delete(caller);
  }
}
