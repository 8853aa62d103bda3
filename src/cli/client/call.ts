import { mayName } from "../../adapters/merge/member.ts";
import { CALL, CALL_READ_ONLY, SEARCH } from "../../adapters/merge/search.ts";
import { ConfigError } from "../../config/error.ts";
import { prefixOf } from "../../config/merged.ts";
import type { Settings } from "../../config/settings.ts";
import { letters, nearest } from "../../config/spelling.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { CONNECT } from "../../protocol/tool-list.ts";
import { TerminalQuestions } from "./questions.ts";
import { resultText } from "./result.ts";
import { argumentsFor, jsonIn, suggestion } from "./schema.ts";
import { CommandSession, type ToolList, unlisted } from "./session.ts";
import { ToolCall } from "./tool-call.ts";

export interface CallOptions {
  readonly args?: string;
  readonly answer?: readonly string[];
  readonly json?: boolean;
}

/** Calls a tool, prints its result, and returns the exit code. `words` are its name, and then each `key=value`. */
export function call(
  settings: Settings,
  [name = "", ...words]: readonly string[],
  options: CallOptions,
): Promise<number> {
  const pairs = pairsIn(words);
  const given = objectIn("--args", options.args ?? "{}");
  const answers = (options.answer ?? []).map((text) => objectIn("--answer", text));
  const needed = narrowedTo(name, settings);
  const [server, ...others] = needed.servers.keys();
  const asker =
    others.length > 0 || server === "default" ? `The server of ${name}` : `The server "${server}"`;

  return CommandSession.run(needed, async (session) => {
    const { screen } = session;
    const tool = findTool(name, await session.listTools());
    const args = argumentsFor(tool, given, pairs);
    const questions = new TerminalQuestions(screen, asker, answers);
    const result = await new ToolCall(session, questions).run(tool, args).finally(() => questions.close());
    const failed = result.get("isError") === "true";
    if (options.json) screen.printJson(result.json);
    else if (failed) screen.say(resultText(result) || "The tool failed, and gave no reason.");
    else screen.print(resultText(result));
    return failed ? 1 : 0;
  });
}

/** The settings without the servers that cannot have this tool, so that those are neither started nor waited for. */
function narrowedTo(name: string, settings: Settings): Settings {
  const { main = "", merges } = settings;
  const merge = merges.get(main);
  if (!merge || (merge.search && [SEARCH, CALL, CALL_READ_ONLY].includes(name))) return settings;
  const owners = [...settings.servers].filter(([server, own]) =>
    mayName({ prefix: prefixOf(server, own) }, name),
  );
  // With no owner the name is misspelt, and any server may have what was meant.
  const servers = owners.length > 0 ? new Map(owners) : settings.servers;
  return { ...settings, servers, merges: new Map([[main, { servers: [...servers.keys()], search: false }]]) };
}

function findTool(name: string, list: ToolList): Fields {
  const tool = list.tools.find((tool) => tool.string("name") === name);
  if (tool) return tool;
  throw new BridgeError("invalid_params", `There is no tool "${name}".${adviceOn(name, list)}`);
}

function adviceOn(unknown: string, { tools, missing }: ToolList): string {
  if (missing.length > 0) return ` ${unlisted(missing)}`;
  const names = tools.map((tool) => tool.string("name") ?? "");
  if (names.length === 1 && names[0]?.endsWith(CONNECT)) return ` To log in first, call "${names[0]}".`;
  // A merged endpoint puts the server's name in front.
  const meant = nearest(unknown, names) ?? names.find((name) => letters(name).endsWith(letters(unknown)));
  return (
    suggestion(meant) || " mcp-bridge tools lists them. A server may hide those that need sampling or roots."
  );
}

/** The texts that were given for each key. */
function pairsIn(words: readonly string[]): Map<string, string[]> {
  const pairs = new Map<string, string[]>();
  words.forEach((word, at) => {
    const [, key, text = ""] = /^([^=]+)=(.*)$/s.exec(word) ?? [];
    if (!key) throw new ConfigError(`Argument ${at + 1} must be key=value. A server's command goes after --`);
    pairs.set(key, [...(pairs.get(key) ?? []), text]);
  });
  return pairs;
}

function objectIn(flag: string, text: string): Fields {
  const object = Fields.parse(jsonIn(text));
  if (!object) throw new ConfigError(`${flag} must be a JSON object`);
  return object;
}
