/** Changes the names, URIs and task ids in a message. Whatever does not change keeps its bytes. */
import { toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { Meta } from "../../protocol/meta.ts";
import { mapObjects } from "../../protocol/translate/to-legacy-content.ts";

/** The members of a result that may hold links. */
const LINKING = ["content", "messages", "result"];
const HOLDING_URIS = ["contents", "resources", "skill"];
/** The protocol has none deeper than the link in a message of a task's result. A server's own data may go on and on. */
const MAX_LEVELS = 3;

export type Change = (text: string) => string;

/** Changes a member, if it is a string. */
export function withText(fields: Fields, key: string, change: Change): Fields {
  const before = fields.string(key);
  const after = before === undefined ? before : change(before);
  return after === before ? fields : fields.with({ [key]: toJson(after) });
}

/** Changes a member if it is an object, or each object in it if it is an array. */
export function withEach(fields: Fields, key: string, change: (item: Fields) => Fields): Fields {
  const json = fields.get(key);
  const item = Fields.parse(json);
  const changed = item ? change(item).json : mapObjects(json, change);
  return changed === (item?.json ?? json) ? fields : fields.with({ [key]: changed });
}

export function hasLinks(result: Fields): boolean {
  return LINKING.some((key) => result.get(key)?.includes('"resource_link"'));
}

/** Changes the resources that a tool's result, a prompt or a finished task links to. */
export function withLinks(result: Fields, change: Change, levels = MAX_LEVELS): Fields {
  if (result.string("type") === "resource_link") return withText(result, "uri", change);
  if (levels === 0 || !hasLinks(result)) return result;
  const below = (item: Fields) => withLinks(item, change, levels - 1);
  return LINKING.reduce((fields, key) => withEach(fields, key, below), result);
}

/** Changes the URIs of a resource or a skill, or of those that a result holds. */
export function withUris(fields: Fields, change: Change, levels = MAX_LEVELS): Fields {
  const own = withText(fields, "uri", change);
  const below = (item: Fields) => withUris(item, change, levels - 1);
  return levels === 0 ? own : HOLDING_URIS.reduce((changed, key) => withEach(changed, key, below), own);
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
