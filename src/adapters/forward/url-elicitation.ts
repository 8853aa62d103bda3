/** Error -32042: the server has turned a call away, unrun, until its user has visited a URL. */

import { BridgeError, Code, missingCapability } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { codeOf, failed, type Reply } from "../../protocol/message.ts";
import { ELICIT } from "../../protocol/questions.ts";
import { within } from "../../runtime/deadline.ts";
import type { OpenCall } from "./open-call.ts";

/** Well under the minute after which the official clients give up on a request. */
const COMPLETION_MS = 20_000;
const DECLINED = "The user declined to open the page that this call requires";

/** Those who wait for `notifications/elicitation/complete`. Each is told every id. */
export type Completions = Set<(id: string) => void>;

/** The call that was turned away, and its way to its user. */
export type Visitor = Pick<OpenCall, "method" | "profile" | "outcome" | "ask" | "resending">;

export function requiredVisits(reply: Reply): Fields[] {
  if (codeOf(reply) !== Code.urlElicitationRequired) return [];
  const listed = elementsOf(reply.error?.object("data")?.get("elicitations")) ?? [];
  return listed.flatMap((visit) => Fields.parse(visit) ?? []);
}

/** Puts the URLs to the client and runs the call again, for as long as the client accepts. */
export async function visitAndRerun(
  open: Visitor,
  refusal: Reply,
  completions: Completions,
  send: () => Promise<Reply>,
): Promise<Reply> {
  if (!open.profile.url) return failed(missingCapability({ elicitation: { url: {} } }));
  const turnedAway = (reply: Reply) => !open.outcome && requiredVisits(reply).length > 0;
  let reply = refusal;
  while (turnedAway(reply)) {
    const visits = requiredVisits(reply);
    const ids = new Set(visits.map(idOf));
    let hear = (_id: string) => {};
    const completed = new Promise<true>((resolve) => {
      hear = (id) => ids.has(id) && resolve(true);
    });
    completions.add(hear);
    try {
      const answers = await open.ask(visits.map((params) => ({ key: idOf(params), method: ELICIT, params })));
      if (answers.some((answer) => answer?.string("action") !== "accept")) return declined(open.method);
      open.resending();
      // Accepting means only that the page was opened. Many servers never say when it is done.
      reply = await send();
      if (!turnedAway(reply)) break;
      open.resending();
      for (const visit of requiredVisits(reply)) ids.add(idOf(visit));
      if ((await within(COMPLETION_MS, completed)) && !open.outcome) reply = await send();
    } finally {
      completions.delete(hear);
    }
  }
  return reply;
}

function idOf(visit: Fields): string {
  return visit.string("elicitationId") ?? "url";
}

function declined(method: string): Reply {
  if (method !== "tools/call") return failed(new BridgeError("cancelled", DECLINED));
  return { result: Fields.of({ content: [{ type: "text", text: DECLINED }], isError: true }) };
}
