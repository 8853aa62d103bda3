import { setTimeout as sleep } from "node:timers/promises";
import type { PersonalLogins } from "../../auth/oauth/logins.ts";

export const POLL_MS = 250;

interface Watcher {
  readonly caller: string;
  /** The login that it knows of. */
  digest: string | undefined;
  readonly changed: () => void;
}

/** Notices logins and logouts, whichever process made them. While nothing changes, it polls one record. */
export class LoginWatch {
  readonly #logins: PersonalLogins;
  readonly #watchers = new Set<Watcher>();
  #polling = false;

  constructor(logins: PersonalLogins) {
    this.#logins = logins;
  }

  /** Calls `changed` whenever the caller's login becomes another, until the function that it gives is called. */
  async watch(caller: string, changed: () => void): Promise<() => void> {
    const watcher: Watcher = { caller, digest: undefined, changed };
    this.#watchers.add(watcher);
    watcher.digest = await this.#logins.digest(caller).catch(() => "");
    if (!this.#polling) void this.#poll();
    return () => this.#watchers.delete(watcher);
  }

  async #poll(): Promise<void> {
    this.#polling = true;
    let seen: string | undefined;
    while (this.#watchers.size > 0) {
      await sleep(POLL_MS, undefined, { ref: false });
      try {
        const version = await this.#logins.version();
        if (version !== seen) await this.#compare();
        seen = version;
      } catch {
        // The store is away. Calls report that, and the next round tries again.
      }
    }
    this.#polling = false;
  }

  async #compare(): Promise<void> {
    for (const watcher of this.#watchers) {
      const before = watcher.digest;
      watcher.digest = await this.#logins.digest(watcher.caller);
      if (before !== undefined && before !== watcher.digest) watcher.changed();
    }
  }
}
