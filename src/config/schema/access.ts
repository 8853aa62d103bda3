/** The rules under `access`: who may use what. */

import * as v from "valibot";
import { dictionary, key, section, text } from "../values.ts";

const names = v.pipe(v.array(text), v.nonEmpty("must not be empty"));

export const access = v.array(
  section({
    callers: key("The callers that the rule is for, by name or glob. All by default.", names),
    claims: key(
      "What a caller's JWT must say. A claim must equal the value, or be a list that holds it. A dot leads into a nested claim.",
      dictionary(
        text,
        v.union(
          [v.string(), v.number(), v.boolean()],
          "must be one string, number or boolean; write a rule for each value",
        ),
      ),
    ),
    servers: v.pipe(names, v.description("The servers that it allows, by name or glob.")),
    tools: key("Allows only these tools, by the server's own names or globs, and nothing but tools.", names),
    readOnly: key(
      "Allows only tools that the server marks as read-only, prompts and resources.",
      v.boolean(),
      false,
    ),
  }),
);
