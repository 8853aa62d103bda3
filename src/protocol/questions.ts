import { missingCapability } from "./errors.ts";
import { Fields } from "./json/fields.ts";
import type { Profile } from "./profile.ts";

export const ELICIT = "elicitation/create";
export const SAMPLE = "sampling/createMessage";
export const LIST_ROOTS = "roots/list";
export const ROOTS_CHANGED = "notifications/roots/list_changed";

export interface Question {
  readonly method: string;
  readonly params: Fields;
}

/** The question that a member of `inputRequests` stands for. */
export function questionIn(request: Fields | undefined): Question {
  return { method: request?.string("method") ?? "", params: request?.object("params") ?? Fields.EMPTY };
}

export function isQuestion(method: string): boolean {
  return method === ELICIT || method === SAMPLE || method === LIST_ROOTS;
}

export function isUrlQuestion({ method, params }: Question): boolean {
  return method === ELICIT && params.string("mode") === "url";
}

/** The capabilities that a question needs and the profile lacks, if any. */
export function lackedBy(profile: Profile, question: Question): Record<string, unknown> | undefined {
  if (question.method === LIST_ROOTS) return profile.roots ? undefined : { roots: {} };
  if (isUrlQuestion(question)) return profile.url ? undefined : { elicitation: { url: {} } };
  if (question.method === ELICIT) return profile.form ? undefined : { elicitation: { form: {} } };
  if (question.params.has("tools") || question.params.has("toolChoice"))
    return profile.samplingTools ? undefined : { sampling: { tools: {} } };
  return profile.sampling ? undefined : { sampling: {} };
}

export function requireAskable(profile: Profile, question: Question): void {
  const lacked = lackedBy(profile, question);
  if (lacked) throw missingCapability(lacked);
}

/** Whether an answer has the shape that its question's method demands. */
export function fits(question: Question, answer: Fields): boolean {
  if (question.method === LIST_ROOTS) return answer.get("roots")?.startsWith("[") ?? false;
  if (question.method === SAMPLE) return answer.has("content");
  const action = answer.string("action");
  return action === "accept" || action === "decline" || action === "cancel";
}
