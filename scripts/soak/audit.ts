// Holds the replicas' audit log against the clients' own account of their requests.

import { readFileSync } from "node:fs";
import { type Books, Tally, type Wire } from "./books.ts";

/** A replica that is killed loses the lines that it had not written yet. Far above the time that they wait. */
const UNWRITTEN_MS = 1000;

/** Gives a sentence for the report. */
export function checkAuditLog(file: string, books: Books): string {
  const lines: Wire[] = readFileSync(file, "utf8")
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line));
  const served = new Tally();
  const refused = new Tally();
  /** The refusals of what has no id, such as a stream, a WebSocket or an answer, by their status. */
  const unnamed = new Tally();
  for (const line of lines) {
    const isRefusal = line.outcome === "refused";
    if (isRefusal && line.requestId === undefined) unnamed.add(String(line.status));
    else {
      books.check(books.requests.has(line.requestId), `No client sent ${JSON.stringify(line)}`);
      (isRefusal ? refused : served).add(line.requestId);
    }
  }

  const verdicts = new Tally();
  for (const [id, { what, endedAt, status, answered, excused }] of books.requests) {
    const [runs, refusals] = [served.get(id) ?? 0, refused.get(id) ?? 0];
    const nearKill = books.kills.some(({ from, to }) => endedAt > from - UNWRITTEN_MS && endedAt < to);
    const spare = unnamed.get(String(status)) ?? 0;
    if (runs + refusals === 1) verdicts.add("one line");
    // The session's replica ran it, and the one that relayed it had to tell the client of a failure.
    else if (runs === 1 && refusals === 1 && excused) verdicts.add("one line, and one for its failed relay");
    else if (runs + refusals > 1) books.violations.push(`${what} has ${runs + refusals} audit lines`);
    else if (!answered) verdicts.add("no reply and no line");
    else if (spare > 0) {
      unnamed.set(String(status), spare - 1);
      verdicts.add("one line, for its connection");
    } else if (nearKill) verdicts.add("lost in a SIGKILL");
    else books.violations.push(`${what} was answered, and has no audit line`);
  }
  return `${lines.length} audit lines. Requests with: ${verdicts}`;
}
