import { setTimeout as sleep } from "node:timers/promises";
import { checkAuditLog } from "./audit.ts";
import { Books, Score } from "./books.ts";
import type { Era, Scene } from "./client.ts";
import { FAULTS, SLOWNESS } from "./faults.ts";
import { CALLERS } from "./policy.ts";
import { Random } from "./random.ts";
import { type Stage, startStage } from "./stage.ts";
import { table } from "./table.ts";
import { VISITS } from "./visits.ts";
import { formatVitals, rest } from "./vitals.ts";

const VISITS_PER_SECOND = 20;
const LONGEST_CALM_MS = 20_000;
/** How often a kind of visit or fault is tried before it counts as one that cannot succeed. */
const TRIES = 12;
const ERAS: Era[] = ["modern", "legacy"];
const KINDS = Object.entries(VISITS).flatMap(([name, { visit, ...shares }]) =>
  ERAS.filter((era) => shares[era]).map((era) => ({
    label: `${name}, ${era}`,
    era,
    visit,
    share: shares[era],
  })),
);
const BY_SHARE = KINDS.flatMap((kind) => Array<Kind>(kind.share).fill(kind));
/** A run in which one of these never happens has not tested what it is for. */
const NEEDED_EVENTS = [
  "logins",
  "tokens refreshed",
  "calls of hidden tools refused",
  "questions unmarked",
  "sessions that outlived all their replicas",
];

type Kind = (typeof KINDS)[number];

/** The seed fixes what is done and in which order, and not how it interleaves. */
export async function soak(minutes: number, seed: number): Promise<{ report: string; violations: string[] }> {
  const books = new Books();
  const stage = await startStage(books);
  const run = new Run(stage, books);
  try {
    await books.fault("cold start", SLOWNESS, () => run.everyKind(`${seed}.first`, "at the start"));
    const before = await rest(stage);
    const ms = minutes * 60_000;
    await run.traffic(`${seed}.visit`, Promise.all([sleep(ms), run.havoc(`${seed}.fault`, ms)]));
    await run.everyKind(`${seed}.last`, "after the last fault");
    const after = await rest(stage, before.vitals);
    await stage.stop();

    const effects = books.checkEffects(stage.ledger);
    const audited = checkAuditLog(stage.auditFile, books);
    for (const event of NEEDED_EVENTS) books.check(books.events.has(event), `There were no ${event}`);
    books.check(books.served.size === CALLERS.length, `Only ${books.served.size} callers were served`);
    books.check(stage.ledger.alive().length === 0, "Servers have outlived the bridge");
    for (const line of [...stage.bridges, ...stage.retired].flatMap(({ logs }) => logs)) {
      books.check(
        line.raw === undefined && line.level !== "error",
        `A replica logged ${JSON.stringify(line)}`,
      );
    }
    const report = [
      `Seed ${seed}, ${minutes} minutes, ${books.served.size} callers`,
      table(
        ["Visits that reached their end", "Modern client", "Legacy client"],
        Object.keys(VISITS).map((name) => [name, ...ERAS.map((era) => run.visits.of(`${name}, ${era}`))]),
      ),
      table(
        ["Fault", "Had its effect"],
        Object.keys(FAULTS).map((name) => [name, run.faults.of(name)]),
      ),
      `${books.sent} requests: ${books.outcomes}`,
      `On the way: ${books.events}`,
      audited,
      `${effects} effects, in ${stage.ledger.entries("start").length} server processes and the remote servers`,
      "At rest, before → after. Only replica 1 is never replaced. Heap leaves out compiled code, and descriptors the servers' pipes.",
      formatVitals(before.vitals, after.vitals),
    ];
    return {
      report: report.join("\n\n"),
      violations: [...books.violations, ...before.excess, ...after.excess],
    };
  } finally {
    await stage.stop();
    stage.ledger.remove();
  }
}

/** Starts visits and faults, and keeps their score. */
class Run {
  readonly visits = new Score();
  readonly faults = new Score();

  constructor(
    readonly stage: Stage,
    readonly books: Books,
  ) {}

  scene(name: string, era: Era = "modern"): Scene {
    return { stage: this.stage, books: this.books, name, era, random: new Random(name) };
  }

  /** Makes each kind of visit until it reaches its end. */
  async everyKind(seed: string, when: string): Promise<void> {
    const succeed = async (kind: Kind, at: number) => {
      await sleep((at * 1000) / VISITS_PER_SECOND);
      for (let count = 0; count < TRIES; count++, await sleep(100 * count))
        if (await this.#visit(kind, `${seed}${at}.${count}`)) return;
      this.books.violations.push(`No visit of the kind "${kind.label}" reached its end ${when}`);
    };
    await Promise.all(KINDS.map(succeed));
  }

  /** Starts visits at a steady pace, whatever becomes of the earlier ones. */
  async traffic(seed: string, until: Promise<unknown>): Promise<void> {
    const random = new Random(seed);
    const running = new Set<Promise<unknown>>();
    let count = 0;
    const pace = setInterval(() => {
      const visit = this.#visit(random.pick(BY_SHARE), `${seed}${count++}`).finally(() =>
        running.delete(visit),
      );
      running.add(visit);
    }, 1000 / VISITS_PER_SECOND);
    await until.finally(() => clearInterval(pace));
    await Promise.all(running);
  }

  /** Causes all the faults in a seeded order, again and again while there is time, and until each has had its effect. */
  async havoc(seed: string, ms: number): Promise<void> {
    const random = new Random(seed);
    const kinds = Object.keys(FAULTS);
    const end = performance.now() + ms;
    const calmMs = Math.min(Math.ceil(ms / kinds.length), LONGEST_CALM_MS);
    const lacking = () => kinds.filter((kind) => !this.faults.succeeded.has(kind));
    let due: string[] = [];
    for (let count = 0; ; count++) {
      if (due.length === 0) due = [...kinds];
      const inTime = performance.now() + calmMs < end;
      const choice = inTime ? due : lacking().filter((kind) => (this.faults.tried.get(kind) ?? 0) < TRIES);
      if (choice.length === 0) break;
      const kind = random.pick(choice);
      due = due.filter((each) => each !== kind);
      await sleep(random.between(0, calmMs));
      const { cause, costs } = FAULTS[kind];
      this.faults.add(kind, await this.books.fault(kind, costs, () => cause(this.scene(`${seed}${count}`))));
    }
    for (const kind of lacking()) this.books.violations.push(`The fault "${kind}" never had its effect`);
  }

  async #visit({ label, era, visit }: Kind, name: string): Promise<boolean> {
    const ended = await visit(this.scene(name, era)).catch((error) => {
      this.books.violations.push(`A visit of the kind "${label}" threw ${error.stack}`);
      return false;
    });
    this.visits.add(label, ended);
    return ended;
  }
}
