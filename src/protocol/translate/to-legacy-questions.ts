/** Modern questions and answers, in the form that a legacy revision knows. */

import { type Json, jsonArray, toJson } from "../json/bytes.ts";
import { Fields } from "../json/fields.ts";
import { elementsOf } from "../json/scanner.ts";
import { Meta } from "../meta.ts";
import { ELICIT, isUrlQuestion, type Question, SAMPLE } from "../questions.ts";
import type { Features } from "../revisions.ts";
import { withoutModernMeta } from "./to-legacy.ts";
import { legacyMessage } from "./to-legacy-content.ts";
import { legacyTools } from "./to-legacy-tools.ts";

/** The question's parameters, or undefined for a form that cannot be filled in at this revision. */
export function legacyQuestion(question: Question, features: Features): Fields | undefined {
  // With `task`, a legacy client would answer with a task of its own.
  const params = withoutModernMeta(question.params).with({ task: undefined });
  if (question.method === SAMPLE) return legacySampling(params, features);
  const isForm = question.method === ELICIT && !isUrlQuestion(question);
  return isForm && !features.richChoices ? plainForm(params) : params;
}

/** A modern client's answer, for the legacy server that asked. It names the task that its question named. */
export function legacyAnswer({ method, params }: Question, answer: Fields, features: Features): Fields {
  const named = answer.withMeta({ [Meta.relatedTask]: params.meta.get(Meta.relatedTask) });
  if (method !== SAMPLE || features.samplingTools) return named;
  const blocks = elementsOf(named.get("content"));
  return legacyMessage(blocks ? named.with({ content: oneBlock(blocks) }) : named, features);
}

/** Of several blocks, their text. */
function oneBlock(blocks: readonly Json[]): Json {
  const texts = blocks.flatMap((block) => Fields.parse(block)?.string("text") ?? []);
  const [first] = blocks;
  if (first && (blocks.length === 1 || texts.length === 0)) return first;
  return toJson({ type: "text", text: texts.join("\n") });
}

function legacySampling(params: Fields, features: Features): Fields {
  if (features.samplingTools) return params.with({ tools: legacyTools(params.get("tools"), false) });
  const messages = elementsOf(params.get("messages"))?.flatMap((json) => singleBlocks(json, features));
  return params.with({ messages: messages && jsonArray(messages), toolChoice: undefined });
}

/** One message for each block of a message. */
function singleBlocks(json: Json, features: Features): Json[] {
  const message = Fields.parse(json);
  if (!message) return [json];
  const blocks = elementsOf(message.get("content")) ?? [message.get("content")];
  return blocks.map((content) => legacyMessage(message.with({ content }), features).json);
}

/** Titled choices become `enumNames`. A field for several choices is left out, if it may be. */
function plainForm(params: Fields): Fields | undefined {
  const schema = params.object("requestedSchema");
  const properties = schema?.object("properties");
  if (!schema || !properties) return params;
  const plain = properties.map((json) => {
    const field = Fields.parse(json);
    if (field?.string("type") === "array") return undefined;
    return field?.has("oneOf") ? withEnumNames(field).json : json;
  });
  if (schema.strings("required").some((name) => properties.has(name) && !plain.has(name))) return undefined;
  const requestedSchema = schema.with({ properties: plain });
  return params.with({ mode: undefined, requestedSchema });
}

function withEnumNames(field: Fields): Fields {
  const choices = (elementsOf(field.get("oneOf")) ?? []).map((choice) => Fields.parse(choice));
  return field.with({
    oneOf: undefined,
    enum: toJson(choices.map((choice) => choice?.string("const"))),
    enumNames: toJson(choices.map((choice) => choice?.string("title") ?? choice?.string("const"))),
  });
}
