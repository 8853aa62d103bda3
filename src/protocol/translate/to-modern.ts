/** Translations between a modern client and a legacy server. */
import { Code } from "../errors.ts";
import { type Json, toJson } from "../json/bytes.ts";
import { type Changes, Fields } from "../json/fields.ts";
import { codeOf, type Reply } from "../message.ts";
import { Meta, TASKS_EXTENSION } from "../meta.ts";
import { ELICIT, type Question } from "../questions.ts";
import { MODERN } from "../revisions.ts";
import { offeredLists } from "../subscriptions.ts";

const COMPLETE: Changes = { resultType: toJson("complete") };
/**
 * The params with which rounds and tasks are conducted. The bridge conducts them itself, so a client's
 * never go on.
 */
export const CONDUCT: Changes = { inputResponses: undefined, requestState: undefined, task: undefined };
const MODERN_META: Changes = {
  [Meta.protocolVersion]: undefined,
  [Meta.clientCapabilities]: undefined,
  [Meta.clientInfo]: undefined,
  [Meta.logLevel]: undefined,
  [Meta.relatedTask]: undefined,
};
/** Codes that the modern revision has retired, and what stands for each. */
const RETIRED_CODES = new Map<number | undefined, Json>([
  [Code.resourceNotFound, toJson(Code.invalidParams)],
  [Code.urlElicitationRequired, toJson(Code.internal)],
]);
const DISCOVERY_TTL_MS = 60_000;

export function legacyParams(params: Fields): Fields {
  return params.with(CONDUCT).withMeta(MODERN_META);
}

/** A legacy server's reply as a modern one. `ttlMs` is for the methods whose results may be cached. */
export function modernReply(reply: Reply, serverInfo: Json | undefined, ttlMs?: number): Reply {
  if (reply.error) {
    const code = RETIRED_CODES.get(codeOf(reply));
    return code ? { error: reply.error.with({ code }) } : reply;
  }
  const hints =
    ttlMs === undefined ? COMPLETE : { ...COMPLETE, ttlMs: toJson(ttlMs), cacheScope: toJson("private") };
  return {
    result: reply.result
      .with(hints)
      .withMeta({ [Meta.serverInfo]: serverInfo, [Meta.relatedTask]: undefined }),
  };
}

/**
 * Some servers say "method not found" of an unknown tool, prompt or resource. A modern client would get
 * that as HTTP 404, and take the endpoint for missing.
 */
export function unknownNameAsParams(method: string, reply: Reply, capabilities: Fields): Reply {
  const offered = capabilities.has(method.slice(0, method.indexOf("/")));
  if (!offered || !reply.error || codeOf(reply) !== Code.methodNotFound) return reply;
  return { error: reply.error.with({ code: toJson(Code.invalidParams) }) };
}

/** Legacy servers end a list with an empty or null cursor too. A modern client must follow an empty one. */
export function modernPage(page: Fields): Fields {
  const cursor = page.get("nextCursor");
  return cursor === '""' || cursor === "null" ? page.with({ nextCursor: undefined }) : page;
}

export function runsTasks(capabilities: Fields): boolean {
  return capabilities.object("tasks")?.object("requests")?.object("tools")?.has("call") ?? false;
}

/** The reply to `server/discover`, from the result of `initialize`. */
export function discovery(initialized: Fields, withTasks: boolean): Reply {
  const offered = initialized.object("capabilities") ?? Fields.EMPTY;
  const extensions = (offered.object("extensions") ?? Fields.EMPTY).with({
    [TASKS_EXTENSION]: withTasks || runsTasks(offered) ? Fields.EMPTY : undefined,
  });
  const lists = offeredLists(initialized).map(({ capability }) => [
    capability,
    offered.object(capability)?.with({ listChanged: toJson(true) }),
  ]);
  const result = initialized.with({
    protocolVersion: undefined,
    serverInfo: undefined,
    supportedVersions: toJson(MODERN),
    capabilities: offered.with({
      ...Object.fromEntries(lists),
      tasks: undefined,
      extensions: extensions.size > 0 ? extensions : undefined,
    }),
  });
  return modernReply({ result }, initialized.get("serverInfo"), DISCOVERY_TTL_MS);
}

/** Says that a question may belong to another call than the one that carries it. */
export interface Guess {
  /** The tools of the calls that could have asked, the likeliest first. */
  readonly askedBy: readonly string[];
  /** The doubt is so great that the person must be told. */
  readonly open: boolean;
}

export interface KeyedQuestion extends Question {
  /** Its key in `inputRequests`, which no other question of its call has. */
  readonly key: string;
  readonly guess?: Guess | undefined;
}

/** Adds `inputRequests` to a result, and marks it if any of the questions is a guess. */
export function withQuestions(result: Fields, questions: readonly KeyedQuestion[]): Fields {
  const requests = questions.map((question) => [question.key, inputRequest(question)]);
  const askedBy = new Set(questions.flatMap(({ guess }) => guess?.askedBy ?? []));
  return result
    .with({ inputRequests: Fields.of(Object.fromEntries(requests)) })
    .withMeta({ [Meta.askedBy]: askedBy.size > 0 ? toJson([...askedBy]) : undefined });
}

function inputRequest({ method, params, guess }: KeyedQuestion): Fields {
  let asked = params.with({ elicitationId: undefined, task: undefined }).withMeta({
    [Meta.relatedTask]: undefined,
    [Meta.progressToken]: undefined,
  });
  if (guess?.open && method === ELICIT) {
    const warning = `(This question may come from any running call of: ${guess.askedBy.map(oneLine).join(", ")}.)`;
    asked = asked.with({ message: toJson(`${asked.string("message") ?? ""}\n${warning}`) });
  }
  return Fields.of({ method, params: asked });
}

function oneLine(name: string): string {
  return JSON.stringify(name).slice(1, -1);
}
