import { setTimeout as sleep } from "node:timers/promises";
import { checkAuditLog } from "./audit.ts";
import { Books } from "./books.ts";
import { FAULTS } from "./faults.ts";
import { Random } from "./random.ts";
import { type Stage, startStage } from "./stage.ts";
import { Visitor } from "./visitor.ts";
import { VISITS } from "./visits.ts";
import { formatVitals, rest } from "./vitals.ts";

const VISITS_PER_SECOND = 25;
const WARM_UP_MS = 2000;
const LONGEST_CALM_MS = 15_000;
const KINDS = Object.keys(VISITS);
const BY_SHARE = Object.entries(VISITS).flatMap(([kind, [, share]]) => Array<string>(share).fill(kind));

/** The seed fixes what is done and in which order, and not how it interleaves. */
export async function soak(minutes: number, seed: number): Promise<{ report: string; violations: string[] }> {
  const stage = await startStage();
  const books = new Books();
  try {
    await traffic(stage, books, `${seed}.warm`, sleep(WARM_UP_MS));
    const before = await rest(stage);
    const ms = minutes * 60_000;
    await traffic(
      stage,
      books,
      `${seed}.visit`,
      Promise.all([sleep(ms), havoc(stage, books, `${seed}.fault`, ms)]),
    );
    const after = await rest(stage, before.vitals);
    const failures = await checkRecovery(stage, books, `${seed}.last`);
    await stage.stop();

    const effects = books.checkEffects(stage.ledger);
    const audited = checkAuditLog(stage.auditFile, books);
    for (const kind of KINDS)
      books.check(books.visits.has(kind), `No visit of the kind "${kind}" reached its end`);
    books.check(stage.ledger.alive().length === 0, "Servers have outlived the bridge");
    for (const line of [...stage.bridges, ...stage.retired].flatMap(({ logs }) => logs)) {
      books.check(
        line.raw === undefined && line.level !== "error",
        `A replica logged ${JSON.stringify(line)}`,
      );
    }
    const report = [
      `Seed ${seed}, ${minutes} minutes`,
      `Faults: ${books.faults}`,
      `Visits that reached their end: ${books.visits}`,
      `${books.sent} requests: ${books.outcomes}`,
      audited,
      `${effects} effects, in ${stage.ledger.entries("start").length} server processes`,
      "\nAt rest, before → after. Only replica 1 is never replaced. Heap leaves out compiled code, and descriptors the servers' pipes.\n",
      formatVitals(before.vitals, after.vitals),
    ];
    return {
      report: report.join("\n"),
      violations: [...books.violations, ...before.excess, ...after.excess, ...failures],
    };
  } finally {
    await stage.stop();
    stage.ledger.remove();
  }
}

/** Starts visits at a steady pace, whatever becomes of the earlier ones. */
async function traffic(stage: Stage, books: Books, seed: string, until: Promise<unknown>): Promise<void> {
  const random = new Random(seed);
  const running = new Set<Promise<unknown>>();
  let count = 0;
  const pace = setInterval(() => {
    // However short the run, it has every kind.
    const kind = KINDS[count] ?? random.pick(BY_SHARE);
    const visit = VISITS[kind]
      [0](new Visitor(stage, books, `${seed}${count++}`))
      .then((ended) => ended && books.visits.add(kind))
      .catch((error) => books.violations.push(`A visit of the kind "${kind}" threw ${error.stack}`))
      .finally(() => running.delete(visit));
    running.add(visit);
  }, 1000 / VISITS_PER_SECOND);
  await until.finally(() => clearInterval(pace));
  await Promise.all(running);
}

/** Causes all the faults in a seeded order, at least once, and again while there is time. */
async function havoc(stage: Stage, books: Books, seed: string, ms: number): Promise<void> {
  const random = new Random(seed);
  const kinds = Object.keys(FAULTS);
  const end = performance.now() + ms;
  const calmMs = Math.min(Math.ceil(ms / kinds.length), LONGEST_CALM_MS);
  let due: string[] = [];
  for (let count = 0; count < kinds.length || performance.now() + calmMs < end; count++) {
    if (due.length === 0) due = [...kinds];
    const [kind] = due.splice(random.between(0, due.length - 1), 1);
    await sleep(random.between(0, calmMs));
    await books.fault(kind, () => FAULTS[kind](new Visitor(stage, books, `${seed}${count}`)));
  }
}

/** Whatever has happened, the bridge serves again. */
async function checkRecovery(stage: Stage, books: Books, seed: string): Promise<string[]> {
  const failures = [];
  for (let count = 0; count < 12; count++) {
    const served = await VISITS.questions[0](new Visitor(stage, books, `${seed}${count}`));
    if (!served) failures.push(`The visit ${seed}${count} failed after the last fault`);
  }
  return failures;
}
