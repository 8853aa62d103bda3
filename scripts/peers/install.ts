// Installs other makers' programs under .cache/peers, and says where they are.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

export const NPM_VERSIONS: Record<string, string> = {
  "@ai-sdk/mcp": "2.0.108",
  "@anthropic-ai/claude-code": "2.1.358",
  "@brave/brave-search-mcp-server": "2.1.4",
  "@bytebase/dbhub": "1.4.0",
  "@eslint/mcp": "0.3.13",
  "@google/gemini-cli": "0.72.0",
  "@langchain/mcp-adapters": "2.0.3",
  "@mastra/mcp": "2.11.0",
  "@modelcontextprotocol/inspector": "2.19.0",
  "@modelcontextprotocol/server-budget-allocator": "2.0.3",
  "@modelcontextprotocol/server-github": "2025.4.8",
  "@modelcontextprotocol/server-postgres": "0.6.2",
  "@notionhq/notion-mcp-server": "2.5.2",
  "@openai/agents": "0.20.0",
  "@openai/codex": "0.177.4",
  "@playwright/mcp": "0.0.83",
  "@sentry/mcp-server": "0.39.0",
  "@supabase/mcp-server-supabase": "0.13.0",
  "@upstash/context7-mcp": "4.1.1",
  "@wonderwhy-er/desktop-commander": "0.2.52",
  "chrome-devtools-mcp": "1.11.0",
  "exa-mcp-server": "3.4.1",
  "firecrawl-mcp": "3.26.0",
  "mcp-server-kubernetes": "4.1.7",
  mcporter: "0.12.3",
  "mongodb-mcp-server": "3.0.4",
  "next-devtools-mcp": "0.4.0",
  "opencode-ai": "1.19.5",
  shadcn: "4.23.1",
  "tavily-mcp": "0.2.22",
};

export const CONDA_VERSIONS: Record<string, string> = {
  fastmcp: "3.1.0",
  mcp: "1.28.1",
  mongodb: "8.3",
  nodejs: "24",
  python: "3.12",
};

export const CACHE = fileURLToPath(new URL("../../.cache/peers", import.meta.url));
const CONDA = join(CACHE, "conda");
const NPM = join(CACHE, "npm");

/** Puts the installed programs before the machine's own. */
export const PATH = [join(NPM, "node_modules/.bin"), join(CONDA, "bin"), process.env.PATH].join(delimiter);

/** The path of a file in an installed npm package, such as `shadcn/package.json`. */
export const installed = (file: string) => join(NPM, "node_modules", file);

export function install(): void {
  const run = (command: string, args: string[], env: object) =>
    execFileSync(command, args, { cwd: CACHE, env: { ...process.env, ...env }, stdio: ["ignore", 2, 2] });

  unlessInstalled(CONDA, CONDA_VERSIONS, () => {
    const specs = Object.entries(CONDA_VERSIONS).map((entry) => entry.join("="));
    const CONDA_PKGS_DIRS = join(CACHE, "conda-packages");
    const create = ["create", "-qy", "-p", CONDA, "--override-channels", "-c", "conda-forge"];
    run("micromamba", [...create, ...specs], { CONDA_PKGS_DIRS });
    rmSync(CONDA_PKGS_DIRS, { recursive: true, force: true });
  });
  unlessInstalled(NPM, NPM_VERSIONS, () => {
    mkdirSync(NPM);
    writeFileSync(join(NPM, "package.json"), JSON.stringify({ private: true, dependencies: NPM_VERSIONS }));
    const flags = ["--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund", "--loglevel=error"];
    run("npm", ["install", "--prefix", NPM, ...flags], { PATH });
  });
}

/** The versions are noted last, so an installation that broke off starts over. */
function unlessInstalled(folder: string, versions: object, fill: () => void): void {
  const note = join(folder, "versions.json");
  if (existsSync(note) && readFileSync(note, "utf8") === JSON.stringify(versions)) return;
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(CACHE, { recursive: true });
  fill();
  writeFileSync(note, JSON.stringify(versions));
}
