import type { Call } from "../../protocol/call.ts";
import { detached, type Json } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { Meta } from "../../protocol/meta.ts";
import type { Profile } from "../../protocol/profile.ts";
import { initializeParamsOf } from "../../upstream/connect/handshake.ts";
import type { ServerParts } from "../../upstream/sessions/link.ts";
import { AskHistory } from "./ask-history.ts";
import type { OpenCall } from "./open-call.ts";
import { Session } from "./session.ts";
import { sessionCapabilities } from "./session-profile.ts";
import { type Seat, SharedGroup, seatOn } from "./shared-group.ts";

const MAX_INFO_BYTES = 16 * 1024;

/** Finds the legacy session for a call, by the server's `sessions` mode. */
export class Pool {
  readonly #parts: ServerParts;
  /** By caller, and then by capabilities. Sessions for all callers are under the empty name. */
  readonly #places = new Map<string, Map<Json, Session | SharedGroup>>();
  readonly #capabilities = new WeakMap<Profile, Json>();

  constructor(parts: ServerParts) {
    this.#parts = parts;
  }

  /** What a session for this call would be opened with. */
  initializeParamsFor({ params, profile }: Call): Fields {
    // A session that serves several callers does not speak in the name of the first.
    const own = this.#parts.context.settings.sessions === "per-caller";
    const info = own ? params.meta.object(Meta.clientInfo) : undefined;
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

  /** For a request that cannot carry questions. */
  seat(call: Call): Seat {
    const place = this.#place(call);
    return seatOn(place instanceof Session ? place : place.sessionFor(call.method));
  }

  seatToAsk(call: Call, open: OpenCall): Seat | Promise<Seat> {
    const place = this.#place(call);
    return place instanceof Session ? seatOn(place) : place.seat(open);
  }

  #place(call: Call): Session | SharedGroup {
    const { sessions, asks } = this.#parts.context.settings;
    const caller = sessions === "per-caller" ? call.caller.name : undefined;
    const capabilities = this.capabilitiesFor(call.profile);
    const places = this.#places.get(caller ?? "") ?? new Map<Json, Session | SharedGroup>();
    const known = places.get(capabilities);
    if (known) return known;

    const initializeParams = this.initializeParamsFor(call);
    const place =
      sessions === "shared"
        ? new SharedGroup(this.#parts, initializeParams, () => this.#remove("", capabilities))
        : new Session(this.#parts, {
            caller,
            initializeParams,
            history: new AskHistory(asks),
            remove: this.#remove.bind(this, caller ?? "", capabilities),
          });
    this.#places.set(caller ?? "", places.set(capabilities, place));
    return place;
  }

  #remove(caller: string, capabilities: Json): void {
    const places = this.#places.get(caller);
    places?.delete(capabilities);
    if (places?.size === 0) this.#places.delete(caller);
  }
}
