// Gives the process that imports it, and its children, a state directory in place of the user's own.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const root = mkdtempSync(join(tmpdir(), "mcp-bridge-state-"));
process.on("exit", () => rmSync(root, { recursive: true, force: true }));

/** A new, empty value for `XDG_STATE_HOME`, which is deleted when this process exits. */
export function newStateHome(): string {
  return mkdtempSync(join(root, "home-"));
}

process.env.XDG_STATE_HOME = newStateHome();
