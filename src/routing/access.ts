import type { ServerSettings } from "../config/settings.ts";
import { BridgeError } from "../protocol/errors.ts";
import { Fields } from "../protocol/json/fields.ts";
import type { Reply } from "../protocol/message.ts";
import { keepTools } from "../protocol/tool-list.ts";
import type { Stage } from "./pipeline.ts";

/** The stage that decides what exists for a caller. `policy` is read anew for each request. */
export function access(policy: () => ToolPolicy | undefined): Stage {
  return (call, next) => {
    const tools = policy();
    if (tools && call.method === "tools/call") tools.check(call.params);
    return tools && call.method === "tools/list"
      ? next(call).then((reply) => tools.filter(reply))
      : next(call);
  };
}

/** Which of a server's tools its clients may see and call. */
export class ToolPolicy {
  readonly #allow: readonly string[] | undefined;
  readonly #deny: readonly string[];
  /** Cached lists come as the same object again and again. */
  readonly #filtered = new WeakMap<Fields, Reply>();

  private constructor({ allow, deny }: ServerSettings["tools"]) {
    this.#allow = allow;
    this.#deny = deny;
  }

  /** Undefined if the settings allow everything. */
  static of(tools: ServerSettings["tools"]): ToolPolicy | undefined {
    return tools.allow || tools.deny.length > 0 ? new ToolPolicy(tools) : undefined;
  }

  /** Throws unless the params of a `tools/call` name a tool that is allowed. */
  check(params: Fields): void {
    params.refuseLookalikes("name");
    const name = params.string("name");
    if (!this.allows(name)) throw new BridgeError("invalid_params", `Unknown tool: ${name?.slice(0, 200)}`);
  }

  /** A reply to `tools/list`, with only the tools that are allowed. */
  filter(reply: Reply): Reply {
    if (!reply.result) return reply;
    let filtered = this.#filtered.get(reply.result);
    if (!filtered) {
      filtered = {
        result: keepTools(reply.result, (tool) => this.allows(Fields.parse(tool)?.string("name"))),
      };
      this.#filtered.set(reply.result, filtered);
    }
    return filtered;
  }

  allows(name: string | undefined): boolean {
    if (name === undefined) return false;
    const fits = (glob: string) => matches(glob, name);
    return (this.#allow?.some(fits) ?? true) && !this.#deny.some(fits);
  }
}

/**
 * `*` is any text and `?` one character. As a regular expression, several stars could take for ever on
 * a long name.
 */
function matches(glob: string, name: string): boolean {
  let inGlob = 0;
  let star = -1;
  let resume = 0;
  for (let inName = 0; inName < name.length; ) {
    if (glob[inGlob] === "*") [star, resume] = [inGlob++, inName];
    else if (glob[inGlob] === "?" || glob[inGlob] === name[inName])
      [inGlob, inName] = [inGlob + 1, inName + 1];
    else if (star < 0) return false;
    else [inGlob, inName] = [star + 1, ++resume];
  }
  return /^\**$/.test(glob.slice(inGlob));
}
