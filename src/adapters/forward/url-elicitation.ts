/** Error -32042: the server has turned a call away, unrun, until its user has visited a URL. */

import { BridgeError, Code, missingCapability } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { codeOf, failed, type Reply } from "../../protocol/message.ts";
import { RisingProgress } from "../../protocol/notifications.ts";
import { ELICIT } from "../../protocol/questions.ts";
import { within } from "../../runtime/deadline.ts";
import type { OpenCall } from "./open-call.ts";

/** Well under the minute after which the official clients give up on a request. */
const COMPLETION_MS = 20_000;
const DECLINED = "The user declined to open the page that this call requires";

/** Who waits for `notifications/elicitation/complete`, by elicitation id. */
export type Completions = Map<string, Set<() => void>>;

export function requiredVisits(reply: Reply): Fields[] {
  if (codeOf(reply) !== Code.urlElicitationRequired) return [];
  const listed = elementsOf(reply.error?.object("data")?.get("elicitations")) ?? [];
  return listed.flatMap((visit) => Fields.parse(visit) ?? []);
}

/** Puts the URLs to the client and runs the call again, for as long as the client accepts. */
export async function visitAndRerun(
  open: OpenCall,
  refusal: Reply,
  completions: Completions,
  run: () => Promise<Reply>,
): Promise<Reply> {
  if (!open.profile.url) return failed(missingCapability({ elicitation: { url: {} } }));
  const turnedAway = (reply: Reply) => !open.outcome && requiredVisits(reply).length > 0;
  let reply = refusal;
  while (turnedAway(reply)) {
    const visits = requiredVisits(reply);
    const completion = watch(completions);
    try {
      completion.expect(visits);
      const answers = await open.ask(visits.map((params) => ({ key: idOf(params), method: ELICIT, params })));
      if (answers.some((answer) => answer?.string("action") !== "accept")) return declined(open.method);
      open.progress = new RisingProgress();
      // Accepting means only that the page was opened. Many servers never say when it is done.
      reply = await run();
      if (!turnedAway(reply)) break;
      open.progress?.rerun();
      completion.expect(requiredVisits(reply));
      if ((await within(COMPLETION_MS, completion.done)) && !open.outcome) reply = await run();
    } finally {
      completion.stop();
    }
  }
  return reply;
}

function watch(completions: Completions) {
  const ids = new Set<string>();
  let complete = () => {};
  const done = new Promise<true>((resolve) => {
    complete = () => resolve(true);
  });
  const expect = (visits: Fields[]) => {
    for (const id of visits.map(idOf)) {
      ids.add(id);
      completions.set(id, (completions.get(id) ?? new Set()).add(complete));
    }
  };
  const stop = () => {
    for (const id of ids) {
      completions.get(id)?.delete(complete);
      if (completions.get(id)?.size === 0) completions.delete(id);
    }
  };
  return { done, expect, stop };
}

function idOf(visit: Fields): string {
  return visit.string("elicitationId") ?? "url";
}

function declined(method: string): Reply {
  if (method !== "tools/call") return failed(new BridgeError("cancelled", DECLINED));
  return { result: Fields.of({ content: [{ type: "text", text: DECLINED }], isError: true }) };
}
