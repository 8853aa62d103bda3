import { type Json, toJson } from "../json/bytes.ts";
import { Fields } from "../json/fields.ts";
import { mapObjects } from "./to-legacy-content.ts";
import { legacyInputSchema, legacyOutputSchema } from "./to-legacy-schema.ts";

const OPTIONAL = toJson("optional");

/**
 * An array of tools for a legacy client. With `tasks`, any of them may be called as a task, and none must.
 * `seen` learns of each whether its output schema was wrapped.
 */
export function legacyTools(
  tools: Json | undefined,
  tasks: boolean,
  seen?: (name: string, wrapped: boolean) => void,
): Json | undefined {
  return mapObjects(tools, (tool) => {
    const output = legacyOutputSchema(tool.get("outputSchema"));
    seen?.(tool.string("name") ?? "", output?.wrapped ?? false);
    const execution = (tool.object("execution") ?? Fields.EMPTY).with({
      taskSupport: tasks ? OPTIONAL : undefined,
    });
    return tool.with({
      inputSchema: legacyInputSchema(tool.get("inputSchema")),
      outputSchema: output?.schema,
      execution: execution.size > 0 ? execution.json : undefined,
    });
  });
}
