import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { Command } from "commander";
import { ConfigError } from "../../src/config/error.ts";
import { addFlags } from "../../src/config/flags.ts";
import { loadSettings } from "../../src/config/load.ts";

export const folder = mkdtempSync(join(tmpdir(), "mcp-bridge-config-"));
process.on("exit", () => rmSync(folder, { recursive: true }));

/** Writes text or bytes as they are, and anything else as JSON. Returns the path. */
export function save(content, name = "config.json") {
  const path = join(folder, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(
    path,
    typeof content === "string" || Buffer.isBuffer(content) ? content : JSON.stringify(content),
  );
  return path;
}

export function fromArgs(args, env = {}) {
  const program = addFlags(new Command())
    .argument("[command...]")
    .exitOverride()
    .parse(args, { from: "user" });
  return loadSettings(program.opts(), program.args, env);
}

export const fromFile = (content, env = {}, args = []) => fromArgs(["--config", save(content), ...args], env);

/** The settings of a file with these keys at the top, and one server. */
export const top = (keys, env = {}) => fromFile({ mcpServers: { a: { command: "x" } }, ...keys }, env);

/** The settings of a file's one server. */
export const server = (keys, env = {}) => fromFile({ mcpServers: { a: keys } }, env).servers.get("a");

/** The message of the `ConfigError` that `load` throws, with paths relative to the scratch folder. */
export function refusal(load) {
  try {
    load();
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    return error.message.replaceAll(join(folder, "/"), "");
  }
  assert.fail("The configuration was accepted");
}
