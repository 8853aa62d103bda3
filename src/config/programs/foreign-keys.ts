/** The keys of other programs that need neither translation nor a warning. */
import { isRecord } from "../../protocol/json/bytes.ts";
import { isComment } from "../json.ts";

/** They describe a server, or say how a client shows it, waits for it or asks its user for approval. */
const IN_ENTRY = new Set([
  ...["name", "description", "icon", "timeout"],
  // Claude Code
  ...["alwaysLoad"],
  // Cline, and its forks
  ...["alwaysAllow", "autoApprove", "metadata", "remoteConfigured", "watchPaths"],
  // Copilot CLI
  ...[
    "deferTools",
    "disableToolCache",
    "filterMapping",
    "oauthPublicClient",
    "slowConnectionThresholdMs",
    "source",
  ],
  // Gemini CLI
  ...["trust"],
  // VS Code, where `sandbox` counts only beside `sandboxEnabled`
  ...["dev", "gallery", "sandbox", "version"],
  // Windsurf
  ...["registry"],
]);

/** Those that restrict are read by restrictions.ts. The rest are about the program itself. */
const AT_TOP = new Set([
  ...["$schema"],
  // Claude Code
  ...[
    "allowedMcpServers",
    "deniedMcpServers",
    "disabledMcpServers",
    "disabledMcpjsonServers",
    "enableAllProjectMcpServers",
    "enabledMcpjsonServers",
    "permissions",
    "projects",
  ],
  // Claude Desktop
  ...["coworkUserFilesPath", "globalShortcut", "isUsingBuiltInNodeForMcp", "preferences"],
  // Gemini CLI
  ...[
    "admin",
    "adminPolicyPaths",
    "advanced",
    "agents",
    "billing",
    "context",
    "contextManagement",
    "experimental",
    "extensions",
    "general",
    "hooks",
    "hooksConfig",
    "ide",
    "mcp",
    "model",
    "modelConfigs",
    "output",
    "policyPaths",
    "privacy",
    "security",
    "skills",
    "telemetry",
    "ui",
    "useWriteTodos",
  ],
  // Gemini CLI's first format
  ...[
    "allowMCPServers",
    "autoAccept",
    "checkpointing",
    "contextFileName",
    "coreTools",
    "excludeMCPServers",
    "excludeTools",
    "fileFiltering",
    "preferredEditor",
    "selectedAuthType",
    "theme",
    "usageStatisticsEnabled",
  ],
  // VS Code
  ...["inputs", "sandbox"],
]);

/** As in VS Code's settings.json: "editor.fontSize", or "[python]". */
const VSCODE_SETTING = /^(?!(?:auth|limits|timeouts|mcp|tools)\.)[\w-]+\.|^\[/;

export function isForeignInEntry(key: string): boolean {
  return IN_ENTRY.has(key) || isComment(key);
}

export function isForeignAtTop(key: string, value: unknown): boolean {
  // Gemini CLI has a section of this name. With `allow` or `deny`, it is a server's key out of place.
  if (key === "tools") return isRecord(value) && !("allow" in value || "deny" in value);
  return AT_TOP.has(key) || isComment(key) || VSCODE_SETTING.test(key);
}
