import { BridgeError } from "../protocol/errors.ts";
import { ChurnMap } from "./collections.ts";

/**
 * What each of these counts for under `heldBytes` beside its messages: the heap that its objects take,
 * with its client's connection if it has one.
 */
export const OVERHEAD = {
  call: 16 * 1024,
  openCall: 8 * 1024,
  legacyTask: 10 * 1024,
  clientSession: 12 * 1024,
};

const LONGEST_WAIT_MS = 60_000;

/** A part of a quota that one caller holds, until it is released. */
export class Reservation {
  #amount = 0;

  constructor(
    private readonly quota: Quota,
    private readonly caller: string,
    private readonly add: (caller: string, amount: number) => void,
  ) {}

  get amount(): number {
    return this.#amount;
  }

  /** Changes the amount, or throws `overloaded` if the growth does not fit. */
  resize(amount: number): this {
    if (amount > this.#amount) this.quota.check(this.caller, amount - this.#amount);
    return this.force(amount);
  }

  /** Changes the amount whether it fits or not, for what is there already. */
  force(amount: number): this {
    if (amount !== this.#amount) this.add(this.caller, amount - this.#amount);
    this.#amount = amount;
    return this;
  }

  /** Gives all of it back. Doing so twice is harmless. */
  release(): void {
    this.force(0);
  }
}

/** What all callers use, or what one does. */
interface Usage {
  used: number;
  /** Set from the first refusal until there is room for what was refused. */
  full?: { readonly since: number; readonly roomAt: number } | undefined;
}

/** How much there may be of something, in total and for each caller. */
export interface Limit {
  readonly total: number;
  readonly perCaller: number;
}

/** The key `name` under `limits` with its `PerCaller` share, as they are after any reload. */
export function limitOf<Name extends string>(
  limits: Readonly<Record<NoInfer<Name | `${Name}PerCaller`>, number>>,
  name: Name,
): Limit {
  const share = `${name}PerCaller` as const;
  return {
    get total() {
      return limits[name];
    },
    get perCaller() {
      return limits[share];
    },
  };
}

/** Counts something that is limited in total and for each caller. */
export class Quota implements Limit {
  readonly #byCaller = new ChurnMap<string, Usage>();
  readonly #all: Usage = { used: 0, full: undefined };

  /** `name` is the key under `limits` that sets `total`. */
  constructor(
    readonly name: string,
    private readonly limit: Limit,
  ) {}

  static under<Name extends string>(limits: Parameters<typeof limitOf<Name>>[0], name: Name): Quota {
    return new Quota(name, limitOf(limits, name));
  }

  get total(): number {
    return this.limit.total;
  }

  get perCaller(): number {
    return this.limit.perCaller;
  }

  get used(): number {
    return this.#all.used;
  }

  fits(caller: string, amount = 1): boolean {
    return (
      this.used + amount <= this.total && (this.#byCaller.get(caller)?.used ?? 0) + amount <= this.perCaller
    );
  }

  /** Whether more than half is used, so that what can be spared should go. */
  tight(caller: string): boolean {
    return this.used > this.total / 2 || (this.#byCaller.get(caller)?.used ?? 0) > this.perCaller / 2;
  }

  /** Throws `overloaded`, naming the limit, unless there is room for this much more. */
  check(caller: string, amount = 1): void {
    if (!this.fits(caller, amount)) throw this.refusal(caller, amount);
  }

  /** The error for an amount that does not fit. */
  refusal(caller: string, amount: number): BridgeError {
    return this.used + amount > this.total
      ? refusalBy(this.name, this.total, this.#all, amount)
      : refusalBy(`${this.name}PerCaller`, this.perCaller, this.#byCaller.get(caller) ?? { used: 0 }, amount);
  }

  /** The error for a result that comes while the limit is already exceeded. */
  dropped(caller: string, bytes: number): BridgeError {
    const { message } = this.refusal(caller, 0);
    return new BridgeError(
      "no_room",
      `The request ran, but its result of ${bytes} bytes was dropped. ${message}`,
    );
  }

  /** Throws like `check`. An amount of 0 always fits, and can be resized later. */
  reserve(caller: string, amount = 1): Reservation {
    // A reservation stays with the books that it began in, whatever a reload does to the limit.
    const add = this.perCaller < this.total ? this.#addToShare : this.#addToTotal;
    return new Reservation(this, caller, add).resize(amount);
  }

  readonly #addToTotal = (_caller: string, amount: number): void => count(this.#all, amount);

  readonly #addToShare = (caller: string, amount: number): void => {
    count(this.#all, amount);
    const own = this.#byCaller.get(caller);
    if (own) count(own, amount);
    else this.#byCaller.set(caller, { used: amount, full: undefined });
    if (own?.used === 0) this.#byCaller.delete(caller);
  };
}

function count(usage: Usage, amount: number): void {
  usage.used += amount;
  if (usage.full && usage.used <= usage.full.roomAt) usage.full = undefined;
}

/**
 * Nobody knows when there will be room. The best guess is that it takes as long again as it has so far. But
 * room may come at any moment, so a client that does as it is told must not stay away for long.
 */
function refusalBy(name: string, limit: number, usage: Usage, amount: number): BridgeError {
  if (amount > limit) return overLimit(name, limit, Infinity);
  const now = performance.now();
  usage.full ??= { since: now, roomAt: limit - amount };
  return overLimit(name, limit, Math.min(now - usage.full.since, LONGEST_WAIT_MS));
}

/**
 * The refusal by the key `name` under `limits`. `waitMs` is how long room is expected to take, and is
 * infinite if no wait will help.
 */
export function overLimit(
  name: string,
  limit: number,
  waitMs = 0,
  remedy = `Raise limits.${name}`,
): BridgeError {
  const message = `The limit ${name} (${limit}) is reached. ${remedy}`;
  if (waitMs === Infinity) return new BridgeError("overloaded", message, { retryable: true });
  const headers = { "retry-after": String(Math.ceil(waitMs / 1000) || 1) };
  return new BridgeError("overloaded", message, { retryable: true, headers });
}
