/** Tells which program a file belongs to, and finds its servers. */

import { existsSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { isRecord } from "../../protocol/json/bytes.ts";
import type { Blame, KeyPath, Warn } from "../error.ts";
import { isComment } from "../json.ts";

export type Keys = Readonly<Record<string, unknown>>;

/** The programs that read the same text differently from the rest. */
export type Program = "claude-code" | "copilot" | "gemini" | "vscode";

export interface Source {
  /** Undefined for the bridge's own file, and for those that read like it. */
  readonly program: Program | undefined;
  /** Where relative paths start. */
  readonly directory: string;
  readonly workspace: string;
  /** Where `~/.claude.json` keeps what holds for the folder in which the bridge runs, if it has anything. */
  readonly project: KeyPath | undefined;
}

/** One server's entry, as it was written. */
export interface Entry {
  readonly path: KeyPath;
  readonly keys: unknown;
  readonly program: Program | undefined;
  /** Whether its program would start it in the workspace. */
  readonly inWorkspace: boolean;
}

const PROGRAM_FOLDERS = new Set([".vscode", ".cursor", ".gemini"]);
const GEMINI_SECTIONS = ["general", "mcp", "ui", "security", "selectedAuthType"];

/** The value at a path, if there is one. */
export function valueAt(root: unknown, path: KeyPath): unknown {
  return (
    path.reduce(
      (inner, key) => (isRecord(inner) && Object.hasOwn(inner, key) ? inner[key] : undefined),
      root,
    ) ?? undefined
  );
}

/** Whether this is `~/.claude.json`, or a copy of it. Most of that file is Claude Code's own state. */
export function isClaudeState(file: string, root: Keys): boolean {
  return basename(file) === ".claude.json" || "numStartups" in root || "firstStartTime" in root;
}

export function sourceOf(file: string, root: Keys): Source {
  const directory = dirname(resolve(file));
  const workspace = PROGRAM_FOLDERS.has(basename(directory)) ? dirname(directory) : directory;
  return { program: programOf(file, root), directory, workspace, project: currentProject(root) };
}

function programOf(file: string, root: Keys): Program | undefined {
  const name = basename(file);
  if (name === ".mcp.json" || name === "managed-mcp.json" || isClaudeState(file, root)) return "claude-code";
  if (name === "mcp-config.json") return "copilot";
  return name === "settings.json" || GEMINI_SECTIONS.some((key) => key in root) ? "gemini" : undefined;
}

function currentProject({ projects }: Keys): KeyPath | undefined {
  if (!isRecord(projects)) return undefined;
  // Claude Code files a folder under the root of its repository.
  let top = process.cwd();
  while (!existsSync(join(top, ".git")) && dirname(top) !== top) top = dirname(top);
  const folders = existsSync(join(top, ".git")) ? [process.cwd(), top] : [process.cwd()];
  const known = Object.keys(projects);
  const [key] = folders.flatMap((folder) => known.filter((key) => resolve(key) === folder));
  return key === undefined ? undefined : ["projects", key];
}

/** Whether the file is a bare list of servers, as the `.mcp.json` of a plugin may be. */
export function isBareList(file: string, root: Keys): boolean {
  const isServer = (keys: unknown) => isRecord(keys) && typeof (keys.command ?? keys.url) === "string";
  return basename(file) === ".mcp.json" && Object.values(root).every(isServer);
}

/** The entries of all the file's lists of servers, by name. */
export function entriesOf(
  file: string,
  root: Keys,
  source: Source,
  blame: Blame,
  warn: Warn,
): Map<string, Entry> {
  function listAt(path: KeyPath, program: Program | undefined, inWorkspace: boolean): [string, Entry][] {
    const list = valueAt(root, path) ?? {};
    if (!isRecord(list)) throw blame(path, "must be an object in { }, with each server under its name");
    return Object.entries(list)
      .filter(([name, keys]) => (isRecord(keys) ? !isOff(keys) : !isComment(name)))
      .map(([name, keys]) => [name, { path: [...path, name], keys, program, inWorkspace }]);
  }

  const { program, directory, workspace, project } = source;
  const entries = new Map(
    listAt(isBareList(file, root) ? [] : ["mcpServers"], program, basename(file) === ".mcp.json"),
  );
  // VS Code has the second list in its settings.json.
  for (const path of [["servers"], ["mcp", "servers"]]) {
    for (const [name, entry] of listAt(path, "vscode", workspace !== directory)) {
      const twin = entries.get(name);
      if (twin) throw blame(entry.path, `is in ${twin.path[0]} too; rename one of them`);
      entries.set(name, entry);
    }
  }

  for (const folder of Object.keys(Object(root.projects))) {
    const path = ["projects", folder, "mcpServers"];
    if (folder === project?.[1]) {
      // A project's server takes the place of the user's, even if it is off.
      for (const name of Object.keys(Object(valueAt(root, path)))) entries.delete(name);
      for (const [name, entry] of listAt(path, program, false)) entries.set(name, entry);
    } else if (Object.keys(Object(valueAt(root, path))).length > 0) {
      warn(path, "is left out; run the bridge in that folder to serve it");
    }
  }
  return entries;
}

function isOff({ disabled, enabled, isActive }: Keys): boolean {
  return disabled === true || enabled === false || isActive === false;
}
