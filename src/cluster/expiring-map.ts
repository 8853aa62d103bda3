const SWEEP_MS = 1000;

/** How Keyv lays a record out when it does not serialise. */
export interface KeyvRecord {
  readonly value: string;
  readonly expires: number;
}

/** Records in this process. Keyv frees an expired one only when it is read, and an abandoned one never is. */
export class ExpiringMap extends Map<string, KeyvRecord> {
  readonly #sweeper = setInterval(() => this.#sweep(), SWEEP_MS).unref();

  close(): void {
    clearInterval(this.#sweeper);
  }

  #sweep(): void {
    const now = Date.now();
    this.forEach(({ expires }, key) => {
      if (expires < now) this.delete(key);
    });
  }
}
