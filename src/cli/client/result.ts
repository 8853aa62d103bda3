/** What a call sends back, as text for a person. */
import { decode } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { LOG_MESSAGE, type Notification, PROGRESS } from "../../protocol/message.ts";
import { objectsIn } from "./schema.ts";

export function resultText(result: Fields): string {
  const blocks = objectsIn(result.get("content")).map(blockText);
  return blocks.length > 0 ? blocks.join("\n") : decode(result.get("structuredContent") ?? "");
}

function blockText(block: Fields): string {
  const body = block.object("resource") ?? block;
  const data = body.string("data") ?? body.string("blob");
  const size = data && `${Buffer.byteLength(data, "base64")} bytes, which --json shows`;
  const facts = [block.string("type"), body.string("uri"), body.string("mimeType"), size];
  return body.string("text") ?? `[${facts.filter(Boolean).join(", ")}]`;
}

/** The line for a notification of progress or a log message, or undefined for any other. */
export function statusText({ method, params }: Notification): string | undefined {
  if (method === PROGRESS) {
    const steps = [params.number("progress"), params.number("total") ?? []].flat().join("/");
    return [steps, params.string("message") ?? []].flat().join(" ");
  }
  if (method !== LOG_MESSAGE || params.string("level") === "debug") return undefined;
  return `${params.string("level")}: ${params.string("data") ?? decode(params.get("data") ?? "")}`;
}
