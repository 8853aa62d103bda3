// Who the bridge is toward one remote server. There are three kinds, which `oauth` chooses between.

import type { Caller } from "../../protocol/call.ts";
import { BoundedMap } from "../../runtime/collections.ts";
import type { Credentials } from "../../transport/channel.ts";

/** More callers than this cost only a second look at the store. */
const CALLERS_KEPT = 20_000;

export interface Logins {
  /** What a connection of this caller's sends. `undefined` stands for nobody in particular. */
  credentials(caller: string | undefined): Credentials | undefined;
  /** Whether a call is worth sending. If not, the caller must log in first. It may reject. */
  ready(caller: Caller): true | Promise<boolean>;
  /** Tells the caller's login from any other, through refreshes too. It is no secret, and empty for none. */
  digest(caller: string): Promise<string>;
  /** Gives up a login that is under way, and stops looking for logouts. */
  close?(): void;
}

/** The logins that take a person. */
export interface PersonalLogins extends Logins {
  /** Changes after somebody has logged in, in any process. It is cheap enough to poll. */
  version(): Promise<string | undefined>;
  /** Brings a login about. It gives the link that the caller must open, or nothing once the login is done. */
  invite(caller: Caller): Promise<LoginLink | undefined>;
  /** Whether a link may still lead to a login. */
  isOpen(linkId: string): Promise<boolean>;
}

export interface LoginLink {
  readonly id: string;
  readonly url: string;
}

/** Gives each caller a thing of its own, which is made when it is first asked for. */
export class PerCaller<T> {
  readonly #make: (caller: string) => T;
  readonly #made = new BoundedMap<string, T>(CALLERS_KEPT);

  constructor(make: (caller: string) => T) {
    this.#make = make;
  }

  get all(): T[] {
    return [...this.#made.values()];
  }

  of(caller: string): T {
    const known = this.#made.get(caller);
    if (known !== undefined) return known;
    const thing = this.#make(caller);
    this.#made.set(caller, thing);
    return thing;
  }
}
