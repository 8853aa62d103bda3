// The real servers: how each one starts, and what a client does with it.

import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { installed } from "./install.ts";
import { MARK, MOCK } from "./mock-api.ts";
import type { Call, Command } from "./peer.ts";

export interface Request {
  method: string;
  params: object;
}

/** Requests in a row. On a direct connection the last reply must hold `shows`, or two failures would agree. */
export interface Script {
  requests: Request[];
  shows: string;
}

export interface Server {
  /** It runs only in the sandbox, after `startMockApi` and its own `prepare`. */
  entry: Command;
  prepare?(): void;
  calls?: Script;
  /** The last reply depends on an earlier request. */
  state?: Script;
  /** The server asks the user something, at least in a legacy session. */
  questions?: Script;
  /** It has the tools that interview-trial.ts calls. */
  interviews?: true;
  /** What changes in its replies from one run to the next. */
  varies?: RegExp;
  /** It holds a lock, so several clients at once need `"sessions": "single"`. */
  runsOnce?: true;
}

export const tool = (...[name, args = {}]: Call) => ({
  method: "tools/call",
  params: { name, arguments: args },
});
const read = (uri: string) => ({ method: "resources/read", params: { uri } });
const prompt = (name: string, args = {}) => ({ method: "prompts/get", params: { name, arguments: args } });
const script = (shows: string, ...requests: Request[]) => ({ shows, requests });

function run(line: string, env: Record<string, string> = {}): Command {
  const [command, ...args] = line.split(" ");
  return { command, args, env };
}

const python = (name: string): Server => ({
  entry: { command: "python", args: [fileURLToPath(new URL("python-server.py", import.meta.url)), name] },
  calls: script("Note 7", prompt("review", { topic: MARK }), read("note://7")),
  state: script('"2"', tool("count"), tool("count")),
  questions: script("Hello, Ada", tool("greet")),
});

const CHROMIUM = "--headless --executable-path /usr/bin/chromium";
const PAGE = { url: MOCK.href };
const SHOP = { connectionId: "preconfigured", database: "shop" };

/** By the name of the package. Tools that would call their maker's own host are left out. */
export const SERVERS: Record<string, Server> = {
  "@playwright/mcp": {
    entry: run(`playwright-mcp ${CHROMIUM} --no-sandbox`),
    calls: script(MOCK.host, tool("browser_navigate", PAGE)),
    state: script(MARK, tool("browser_evaluate", { function: "() => document.body.innerText" })),
    varies: /\d{4}-\d\d-\d\dT[\d-]+Z/g,
    runsOnce: true,
  },
  "chrome-devtools-mcp": {
    entry: run(
      `chrome-devtools-mcp ${CHROMIUM} --chrome-arg=--no-sandbox --no-usage-statistics --no-performance-crux`,
      { CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS: "1" },
    ),
    calls: script(MOCK.host, tool("new_page", PAGE)),
    state: script(MOCK.host, tool("list_pages")),
    runsOnce: true,
  },
  "mongodb-mcp-server": {
    entry: run("mongodb-mcp-server", {
      MDB_MCP_TELEMETRY: "disabled",
      MDB_MCP_CONNECTION_STRING: "mongodb://127.0.0.1:27017",
      MDB_MCP_DISABLED_TOOLS: "search-knowledge,list-knowledge-sources",
    }),
    prepare() {
      mkdirSync("mongod");
      execFileSync("mongod", ["--dbpath", "mongod", "--logpath", "mongod.log", "--nounixsocket", "--fork"]);
    },
    calls: script(MARK, tool("insert-many", { ...SHOP, collection: "a", documents: [{ _id: MARK }] })),
    state: script(MARK, tool("find", { ...SHOP, collection: "a" })),
    questions: script("dropped", tool("drop-database", SHOP)),
    varies: /untrusted-user-data-[\da-f-]+/g,
  },
  "@bytebase/dbhub": {
    entry: run("dbhub --demo --transport stdio"),
    calls: script("42", tool("execute_sql", { sql: "SELECT 6 * 7" })),
    state: script(
      MARK,
      tool("execute_sql", { sql: `CREATE TABLE notes AS SELECT '${MARK}' AS note` }),
      tool("execute_sql", { sql: "SELECT * FROM notes" }),
    ),
  },
  shadcn: {
    entry: run("shadcn mcp"),
    calls: script("add @shadcn/button", tool("get_add_command_for_items", { items: ["@shadcn/button"] })),
  },
  "@upstash/context7-mcp": {
    entry: run("context7-mcp", { CONTEXT7_API_URL: MOCK.origin }),
    calls: script(MARK, tool("query-docs", { libraryId: "/a/b", query: "c" })),
  },
  "@supabase/mcp-server-supabase": {
    entry: run(
      `mcp-server-supabase --access-token sbp_dummy --api-url ${MOCK.origin} --features account,database`,
    ),
    calls: script(MARK, tool("list_organizations")),
  },
  "firecrawl-mcp": {
    entry: run("firecrawl-mcp", { FIRECRAWL_API_KEY: "dummy", FIRECRAWL_API_URL: MOCK.origin }),
    calls: script(MARK, tool("firecrawl_scrape", PAGE)),
  },
  "tavily-mcp": { entry: run("tavily-mcp", { TAVILY_API_KEY: "dummy" }) },
  "exa-mcp-server": {
    entry: run("exa-mcp-server", { EXA_API_KEY: "dummy" }),
    calls: script("web_search_exa", prompt("web_search_help"), read("exa://tools/list")),
  },
  "@brave/brave-search-mcp-server": { entry: run("brave-search-mcp-server", { BRAVE_API_KEY: "dummy" }) },
  "@notionhq/notion-mcp-server": {
    entry: run("notion-mcp-server", { NOTION_TOKEN: "dummy", BASE_URL: MOCK.origin }),
    calls: script(MARK, tool("API-get-self")),
  },
  "@sentry/mcp-server": {
    entry: run(`sentry-mcp --access-token=dummy --host=${MOCK.host} --insecure-http`),
    calls: script('"slug":"one"', tool("find_organizations")),
  },
  "@wonderwhy-er/desktop-commander": {
    entry: run("desktop-commander --no-onboarding", { DESKTOP_COMMANDER_DISABLE_TELEMETRY: "1" }),
    // The shell that this starts is a grandchild of the bridge.
    calls: script("started with PID", tool("start_process", { command: "cat", timeout_ms: 200 })),
    state: script("PID", tool("list_sessions")),
    varies: /PID:? \d+|Runtime: \d+s/g,
  },
  "mcp-server-kubernetes": {
    entry: run("mcp-server-kubernetes", { KUBECONFIG: "kubeconfig" }),
    prepare() {
      const clusters = [{ name: "a", cluster: { server: MOCK.origin, "insecure-skip-tls-verify": true } }];
      const users = [{ name: "a", user: { token: "dummy" } }];
      const contexts = [{ name: "a", context: { cluster: "a", user: "a" } }];
      writeFileSync("kubeconfig", JSON.stringify({ clusters, users, contexts, "current-context": "a" }));
    },
    calls: script(MARK, tool("ping"), prompt("k8s-diagnose", { keyword: "a" }), read("k8s://default/pods")),
  },
  "@eslint/mcp": {
    entry: { command: "node", args: [installed("@eslint/mcp/src/mcp-cli.js")] },
    prepare() {
      writeFileSync("eslint.config.mjs", 'export default [{ rules: { "no-var": "error" } }];');
      writeFileSync("old.js", "var a;");
    },
    calls: script("no-var", tool("lint-files", { filePaths: ["old.js"] })),
  },
  "next-devtools-mcp": {
    entry: run("next-devtools-mcp", { NEXT_TELEMETRY_DISABLED: "1" }),
    calls: script(`port ${MOCK.port}`, tool("nextjs_index", { port: MOCK.port })),
  },
  "@modelcontextprotocol/server-github": {
    entry: run("mcp-server-github", { GITHUB_PERSONAL_ACCESS_TOKEN: "dummy" }),
    calls: script("Required", tool("get_issue")),
  },
  "@modelcontextprotocol/server-postgres": {
    entry: run("mcp-server-postgres postgresql://127.0.0.1/absent"),
    calls: script("ECONNREFUSED", tool("query", { sql: "SELECT 1" })),
  },
  "@modelcontextprotocol/server-budget-allocator": {
    entry: run("mcp-budget-allocator-server --stdio"),
    calls: script("profile=mcp-app", tool("get-budget-data"), read("ui://budget-allocator/mcp-app.html")),
  },
  mcp: { ...python("mcp"), interviews: true },
  fastmcp: python("fastmcp"),
};
