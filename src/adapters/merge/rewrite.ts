/** Changes the names, URIs and task ids in a message. Whatever does not change keeps its bytes. */
import { type Json, jsonArray, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { Meta } from "../../protocol/meta.ts";

/** The members of a result that may hold links. */
const LINKING = ["content", "messages", "result"];

export type Change = (text: string) => string;

/** Changes a member, if it is a string. */
export function withText(fields: Fields, key: string, change: Change): Fields {
  const before = fields.string(key);
  const after = before === undefined ? before : change(before);
  return after === before ? fields : fields.with({ [key]: toJson(after) });
}

/** Changes a member if it is an object, or each object in it if it is an array. */
export function withEach(fields: Fields, key: string, change: (item: Fields) => Fields): Fields {
  const changed = (json: Json) => {
    const item = Fields.parse(json);
    return item ? change(item).json : json;
  };
  const before = fields.get(key);
  if (before === undefined) return fields;
  const items = elementsOf(before) ?? [before];
  const after = items.map(changed);
  if (after.every((item, at) => item === items[at])) return fields;
  return fields.with({ [key]: before.startsWith("[") ? jsonArray(after) : after[0] });
}

export function hasLinks(result: Fields): boolean {
  return result.has("type") || LINKING.some((key) => result.get(key)?.includes('"resource_link"'));
}

/** Changes the resources that a tool's result, a prompt or a finished task links to. */
export function withLinks(result: Fields, change: Change): Fields {
  if (!hasLinks(result)) return result;
  if (result.string("type") === "resource_link") return withText(result, "uri", change);
  return LINKING.reduce((fields, key) => withEach(fields, key, (item) => withLinks(item, change)), result);
}

/** Changes the URIs of a resource or a skill, or of those that a result holds. */
export function withUris(fields: Fields, change: Change): Fields {
  return ["contents", "resources", "skill"].reduce(
    (changed, key) => withEach(changed, key, (item) => withUris(item, change)),
    withText(fields, "uri", change),
  );
}

/** Changes the page of a tool that is an MCP App. The flat key is the extension's older form. */
export function withAppUri(tool: Fields, change: Change): Fields {
  return withEach(tool, "_meta", (meta) =>
    withEach(withText(meta, "ui/resourceUri", change), "ui", (ui) => withText(ui, "resourceUri", change)),
  );
}

/** Changes the task that a legacy message says it belongs to. */
export function withRelatedTask(fields: Fields, change: Change): Fields {
  const related = fields.meta.object(Meta.relatedTask);
  return related ? fields.withMeta({ [Meta.relatedTask]: withText(related, "taskId", change) }) : fields;
}

/**
 * Changes the task that a result or a notification of either era announces. One that `describes` a task has its
 * id at the top.
 */
export function withTaskId(fields: Fields, change: Change, describes: boolean): Fields {
  const own = (task: Fields) => withText(task, "taskId", change);
  const top = describes || fields.get("resultType") === '"task"' ? own(fields) : fields;
  return withRelatedTask(withEach(top, "task", own), change);
}
