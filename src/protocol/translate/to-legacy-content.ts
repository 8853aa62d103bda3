/** Content that a revision lacks becomes text. For the latest revision a payload is never scanned. */

import { decode, type Json, jsonArray } from "../json/bytes.ts";
import { Fields } from "../json/fields.ts";
import { elementsOf } from "../json/scanner.ts";
import type { Features } from "../revisions.ts";
import { wrapValue } from "./to-legacy-schema.ts";

/** Applies `change` to each object in an array. If none changed, the array keeps its bytes. */
export function mapObjects(array: Json | undefined, change: (item: Fields) => Fields): Json | undefined {
  let changed = false;
  const items = elementsOf(array)?.map((json) => {
    const before = Fields.parse(json);
    const after = before && change(before);
    changed ||= after !== before;
    return after?.json ?? json;
  });
  return items && changed ? jsonArray(items) : array;
}

/** `wrapped` says that the client was given the tool's output schema inside a wrapper. */
export function legacyToolResult(result: Fields, features: Features, wrapped: boolean): Fields {
  const structured = result.get("structuredContent");
  let content = result.get("content");
  if (!hasAllBlocks(features)) content = mapObjects(content, (block) => legacyBlock(block, features));
  if (structured === undefined) return result.with({ content });
  return result.with({
    content: features.structuredContent ? content : withText(content, structured),
    structuredContent: wrapped || !structured.startsWith("{") ? wrapValue(structured) : structured,
  });
}

export function legacyPrompt(result: Fields, features: Features): Fields {
  if (hasAllBlocks(features)) return result;
  return result.with({
    messages: mapObjects(result.get("messages"), (message) => legacyMessage(message, features)),
  });
}

/** A prompt's or a sampling request's message, with one block as its content. */
export function legacyMessage(message: Fields, features: Features): Fields {
  const before = message.object("content");
  const after = before && legacyBlock(before, features);
  return after === before ? message : message.with({ content: after });
}

function hasAllBlocks(features: Features): boolean {
  return features.audio && features.resourceLinks;
}

function legacyBlock(block: Fields, features: Features): Fields {
  const text = standIn(block, features);
  if (text === undefined) return block;
  return textBlock(text).with({ annotations: block.get("annotations"), _meta: block.get("_meta") });
}

function standIn(block: Fields, features: Features): string | undefined {
  switch (block.string("type")) {
    case "audio":
      if (features.audio) return undefined;
      return `[Audio (${block.string("mimeType") ?? "unknown type"}), which this client cannot receive]`;
    case "resource_link": {
      if (features.resourceLinks) return undefined;
      const link = `Resource ${block.string("name") ?? "link"} <${block.string("uri") ?? ""}>`;
      return block.has("description") ? `${link}: ${block.string("description")}` : link;
    }
    case "tool_use":
    case "tool_result":
      return features.samplingTools ? undefined : decode(block.json);
    default:
      return undefined;
  }
}

/** A client that ignores `structuredContent` must not be left with nothing to read. */
function withText(content: Json | undefined, structured: Json): Json | undefined {
  const blocks = elementsOf(content) ?? [];
  if (blocks.some((block) => Fields.parse(block)?.string("type") === "text")) return content;
  return jsonArray([...blocks, textBlock(decode(structured)).json]);
}

function textBlock(text: string): Fields {
  return Fields.of({ type: "text", text });
}
