import type { Signal } from "../runtime/stop.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Metrics } from "../telemetry/metrics.ts";

/** What replicas share. Without Redis it is a cluster of one, on Keyv's memory store. */
export interface Cluster {
  /** This replica: random, and new at each start. */
  readonly id: string;
  /** Whether there may be other replicas. */
  readonly shared: boolean;
  readonly records: Records;
  readonly leases: Leases;
  readonly relay: Relay;
  /** Rejects with a `ConfigError` if the store is of a kind that cannot be used. One that is down passes. */
  vet(): Promise<void>;
  /** Rejects, with the cause, unless the store answers and allows all that the bridge does. */
  check(): Promise<void>;
  /** Gives up this replica's leases and disconnects. */
  close(): Promise<void>;
}

/** Keys may hold handles and callers' names: they are hashed before they reach Redis. */
export interface Records {
  /**
   * Stores a record that this replica answers for, and that no other changes: it is written again if Redis
   * comes back without it. Never rejects.
   */
  keep(key: string, value: string, ttlMs: number): Promise<void>;
  /** Stops answering for a record that `keep` stored, and leaves it to whoever goes on with it. */
  disown(key: string): void;
  /** Stores a record that outlives this replica. Rejects with `store_unavailable`. */
  put(key: string, value: string, ttlMs: number): Promise<void>;
  /** `put` for a record that can be done without, unless the store is nearly full. Says whether it was stored. */
  offer(key: string, value: string, ttlMs: number): Promise<boolean>;
  /** Rejects with `store_unavailable`. */
  get(key: string): Promise<string | undefined>;
  /** Never rejects. */
  delete(key: string): Promise<void>;
}

/** Which replica a thing lives on. A lease is renewed until it is released or its owner dies. */
export interface Leases {
  /** Whether this replica holds the lease. It costs one map lookup. */
  holds(key: string): boolean;
  /**
   * Takes the lease unless a live replica has it, and returns the owner. Rejects with `store_unavailable`.
   * The latest `onLost` is called if another replica turns out to have taken the lease over.
   */
  claim(key: string, onLost?: () => void): Promise<string>;
  /** Takes the lease on a key that nobody else can know yet, even while Redis is away. Never rejects. */
  hold(key: string, onLost?: () => void): Promise<void>;
  /** The owner, if there is one. Rejects with `store_unavailable`. */
  owner(key: string): Promise<string | undefined>;
  /** Drops what this replica remembers of a foreign lease, after its owner has proved wrong or dead. */
  forget(key: string): void;
  release(key: string): void;
}

/** Payloads are byte strings. */
export interface Relay {
  /**
   * Answers other replicas' requests for a service, until the function that it returns is called. A rejection
   * reaches the sender as the same error.
   */
  serve(service: string, answer: PeerHandler): () => void;
  /**
   * Carries a request to a replica. Rejects with `owner_lost` or `store_unavailable`, both retryable,
   * only if it certainly did not arrive, and with `outcome_unknown` otherwise. Requests to one replica
   * arrive in order. While too much waits for that replica, they are refused as `overloaded`.
   */
  send(replica: string, service: string, payload: string, exchange: Exchange): Promise<string>;
}

export type PeerHandler = (payload: string, exchange: Exchange) => Promise<string>;

export interface Exchange {
  /** Aborts when the sender cancels or dies. */
  readonly signal: Signal;
  /** Messages that come back ahead of the answer, in order. */
  readonly message: (payload: string) => void;
}

export interface ClusterOptions {
  readonly redis: string | undefined;
  readonly log: Logger;
  readonly metrics: Metrics;
}
