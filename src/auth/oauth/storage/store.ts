/** Where the credentials for one server are kept. Each method rejects with the cause of a failure. */
export interface CredentialStore {
  /** For messages. */
  readonly place: string;
  read(): Promise<string | undefined>;
  /** A store may drop the text after `ttlMs`. */
  write(text: string, ttlMs?: number): Promise<void>;
  /** Only a store that never loses anything has it, since there alone nothing stored means a logout. */
  remove?(): Promise<void>;
  /** Takes the lock that all users of the store share, unless one has it. A dead holder loses it. */
  tryLock(): Promise<Unlock | undefined>;
}

export type Unlock = () => Promise<void>;

/** The store holds something, but not anything that this process can use. */
export class UnreadableCredentials extends Error {
  override readonly name = "UnreadableCredentials";
}

/** For the grants that take no person, whose tokens any process can get again by itself. */
export const NO_STORE: CredentialStore = {
  place: "memory",
  read: async () => undefined,
  write: async () => {},
  tryLock: async () => async () => {},
};
