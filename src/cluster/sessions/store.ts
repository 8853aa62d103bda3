/**
 * Where clients' sessions outlive the process that serves them. One process at a time holds a session. A key
 * has the session's id in it, so it is a secret, and what is stored under it is encrypted with it.
 */
export interface SessionStore {
  /** Takes a session that nobody else can know yet. Never rejects. */
  hold(key: string, onLost: () => void): Promise<void>;
  /** The other replica that holds the session, if there is one. Rejects with `store_unavailable`. */
  replicaOf(key: string): Promise<string | undefined>;
  /**
   * Takes a session that no live process holds, and gives what was saved of it. `onLost` is called if
   * another process takes it later, having found this one dead. Rejects with `store_unavailable`.
   */
  take(key: string, onLost: () => void): Promise<string | undefined>;
  /** Never rejects. */
  save(key: string, text: string, ttlMs: number): Promise<void>;
  /** Lets another process take the session. */
  release(key: string): void;
  /** Ends the session for good. */
  remove(key: string): void;
  close(): Promise<void>;
}
