import { resolve } from "node:path";
import { StateFiles, type StateFormat } from "../../cluster/state-files.ts";
import type { ServerSettings } from "../../config/settings.ts";
import { identityOf } from "../../config/target.ts";
import { canonical, isRecord } from "../../protocol/json/bytes.ts";
import type { Era } from "../../protocol/revisions.ts";
import type { Context } from "../context.ts";

/**
 * The server's answer to the probe. Nothing is kept about the legacy era: trying `initialize` costs no
 * start, and a stale "no" would put legacy clients in an era where the server may not ask its questions.
 */
const ANSWERS: StateFormat<{ modern: boolean }> = {
  folder: "eras",
  version: 1,
  maxAgeMs: 24 * 60 * 60 * 1000,
  parse(stored) {
    if (isRecord(stored) && typeof stored.modern === "boolean") return { modern: stored.modern };
    throw new TypeError("Not an answer to the probe");
  },
};

const OTHER = { modern: "legacy", legacy: "modern" } as const;

/** `remembered` is a yes from an earlier run, which no handshake of this run has borne out yet. */
type Spoken = "unknown" | "remembered" | "yes" | "no";

/** Which eras a server speaks, as far as its settings, this run and earlier runs tell. */
export class KnownEras {
  readonly #context: Context;
  readonly #files: StateFiles<{ modern: boolean }>;
  readonly #key: string | undefined;
  readonly #spoken: Record<Era, Spoken> = { modern: "unknown", legacy: "unknown" };
  #recalled: Promise<void> | undefined;

  constructor(context: Context) {
    this.#context = context;
    this.#files = new StateFiles(ANSWERS, context.log);
    this.#key = keyOf(context.settings);
  }

  /** The one session of a `single` server has to suit clients of both eras, and only a legacy one does. */
  wantedBy(client: Era): Era {
    return this.#context.mode.runsOnce ? "legacy" : client;
  }

  readonly forClient = (client: Era): Era | undefined => this.servedIn(this.wantedBy(client));

  /** The era in which to serve a client that wants this one. Undefined if the server must be asked. */
  servedIn(wanted: Era): Era | undefined {
    const { era } = this.#context.settings;
    if (era !== "auto") return era;
    const spoken = this.#spoken[wanted];
    if (spoken === "unknown") return undefined;
    return spoken === "no" ? OTHER[wanted] : wanted;
  }

  /** Reads what an earlier run found, once. */
  recall(): Promise<void> {
    this.#recalled ??= this.#read();
    return this.#recalled;
  }

  /** Takes a definite answer of the server's. */
  learn(era: Era, speaks: boolean): void {
    const before = this.#spoken[era];
    const now = speaks ? "yes" : "no";
    if (before === now || this.#context.settings.era !== "auto") return;
    this.#spoken[era] = now;
    this.#context.log.info(
      { era, speaks },
      `the server ${speaks ? "speaks" : "does not speak"} the ${era} era`,
    );
    if (this.#key && era === "modern" && before !== "remembered")
      void this.#files.write(this.#key, { modern: speaks });
  }

  /** The probe has failed and `initialize` has not. That holds for this run, and the next one probes again. */
  assumeLegacyOnly(): void {
    this.#spoken.modern = "no";
    this.learn("legacy", true);
  }

  /**
   * A handshake in this era has failed, so the next run asks again. This run does so too, if the era has
   * never worked in it, or if the failure looks as though the server was `replaced`.
   */
  doubt(era: Era, replaced: boolean): void {
    if (this.#key) void this.#files.remove(this.#key);
    if (this.#spoken[era] === "yes" && !replaced) return;
    this.#spoken[era] = "unknown";
    if (this.#spoken[OTHER[era]] === "no") this.#spoken[OTHER[era]] = "unknown";
  }

  /** Resolves when all that was learnt is on disk. */
  saved(): Promise<void> {
    return this.#files.settled();
  }

  async #read(): Promise<void> {
    const stored = this.#key && (await this.#files.read(this.#key));
    if (stored && this.#spoken.modern === "unknown")
      this.#spoken.modern = stored.value.modern ? "remembered" : "no";
  }
}

/** What tells this server from others in a later run. Undefined if nothing is to be remembered. */
function keyOf({ era, target }: ServerSettings): string | undefined {
  if (era !== "auto") return undefined;
  // The same command line may be another program in another directory.
  if (target.kind === "command") return canonical([identityOf(target), resolve(target.cwd ?? "")]);
  return target.kind === "url" ? canonical([identityOf(target)]) : undefined;
}
