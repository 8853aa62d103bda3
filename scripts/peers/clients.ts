// The real clients, and how to make each one list a server's tools and call some of them.

import { execFile } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import type { Wire } from "../../test/servers/conformance/fixture.ts";
import { installed } from "./install.ts";
import { withModel } from "./mock-model.ts";
import { ACCEPT, type Call, type Entry, type Era, type Seen } from "./peer.ts";

export interface Client {
  era: Era;
  /** Runs only in the sandbox, in the working directory. The client knows the server as `peer`. */
  drive(server: Entry, calls: Call[]): Promise<Seen>;
  /** It can answer a form without a person. */
  answers?: true;
  /** It connects anew for each call, so no state lasts between them. */
  oneCall?: true;
  /** What it adds to a result that changes from one run to the next. */
  varies?: RegExp;
}

const load = createRequire(installed("index.js"));
/** Where a package's install script would have found its program. */
const binary = (name: string, file: string) => installed(`${name}-linux-${process.arch}/${file}`);

async function run(command: string, args: string[], env: object = {}): Promise<string> {
  const running = promisify(execFile)(command, args, { env: { ...process.env, ...env }, maxBuffer: 2 ** 26 });
  running.child.stdin?.end();
  const { stdout, stderr } = await running;
  console.error(stderr);
  return stdout;
}

/** Writes a file of settings under HOME, and returns its path. */
function save(file: string, settings: string | object): string {
  const path = join(homedir(), file);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, typeof settings === "string" ? settings : JSON.stringify(settings));
  return path;
}

const mcpServers = (server: Entry) => ({
  mcpServers: { peer: "url" in server ? { type: "http", ...server } : server },
});

async function inTurn(calls: Call[], call: (name: string, args: object) => Promise<unknown>) {
  const results = [];
  for (const [name, args = {}] of calls) results.push(await call(name, args));
  return results;
}

const names = (tools: { name: string }[]) => tools.map(({ name }) => name);

function inspector(era: Era): Client["drive"] {
  return async (server, calls) => {
    const target = ["--config", save("inspector.json", mcpServers(server)), "--server", "peer"];
    const ask = (...args: string[]) =>
      run("mcp-inspector", ["--cli", ...target, "--protocol-era", era, "--method", ...args], {
        MCP_INSPECTOR_SECRET_STORE: "memory",
      }).then(JSON.parse);
    return {
      tools: names((await ask("tools/list")).tools),
      results: await inTurn(calls, (name, args) =>
        ask("tools/call", "--tool-name", name, "--tool-args-json", JSON.stringify(args)),
      ),
    };
  };
}

/** By the name of the package, and after a space what sets the row apart. */
export const CLIENTS: Record<string, Client> = {
  "@anthropic-ai/claude-code": {
    era: "modern",
    answers: true,
    drive: (server, calls) =>
      withModel(calls, (url) => {
        const answer = { hookSpecificOutput: { hookEventName: "Elicitation", ...ACCEPT } };
        const hooks = [{ type: "command", command: `echo '${JSON.stringify(answer)}'` }];
        save(".claude/settings.json", {
          hooks: { Elicitation: [{ hooks }] },
          permissions: { allow: ["mcp__peer"] },
        });
        const config = save("claude.json", mcpServers(server));
        return run(binary("@anthropic-ai/claude-code", "claude"), ["-p", "Go", "--mcp-config", config], {
          ANTHROPIC_BASE_URL: url,
          ANTHROPIC_API_KEY: "dummy",
          ENABLE_TOOL_SEARCH: "false",
          CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
        });
      }),
  },
  "@openai/codex": {
    era: "legacy",
    varies: /Wall time: [\d.]+/g,
    drive: (server, calls) =>
      withModel(calls, (url) => {
        const { env = {}, ...entry }: Wire = server;
        const peer = {
          ...entry,
          required: true,
          startup_timeout_sec: 60,
          default_tools_approval_mode: "approve",
        };
        const tables = {
          "": { model: "mock", model_provider: "mock", check_for_update_on_startup: false },
          analytics: { enabled: false },
          features: { plugins: false },
          "model_providers.mock": { name: "mock", base_url: url },
          "mcp_servers.peer": peer,
          ...("command" in server && { "mcp_servers.peer.env": env }),
        };
        const lines = Object.entries(tables).flatMap(([table, values]) => [
          table && `[${table}]`,
          ...Object.entries(values).map(([key, value]) => `${key} = ${JSON.stringify(value)}`),
        ]);
        save(".codex/config.toml", lines.join("\n"));
        return run("codex", ["exec", "--skip-git-repo-check", "Go"]);
      }),
  },
  "@google/gemini-cli": {
    era: "legacy",
    drive: (server, calls) =>
      withModel(calls, (url) => {
        save(".gemini/settings.json", {
          ...mcpServers(server),
          security: { auth: { selectedType: "gemini-api-key" }, folderTrust: { enabled: false } },
          privacy: { usageStatisticsEnabled: false },
        });
        return run("gemini", ["--yolo", "-m", "gemini-2.5-pro", "-p", "Go"], {
          GOOGLE_GEMINI_BASE_URL: url,
          GEMINI_API_KEY: "dummy",
          GEMINI_CLI_NO_RELAUNCH: "true",
        });
      }),
  },
  "opencode-ai": {
    era: "legacy",
    drive: (server, calls) =>
      withModel(calls, (url) => {
        const peer =
          "url" in server
            ? { type: "remote", ...server }
            : { type: "local", command: [server.command, ...server.args], environment: server.env };
        const anthropic = { options: { baseURL: url, apiKey: "dummy" }, models: { mock: {} } };
        save(".config/opencode/opencode.json", { mcp: { peer }, provider: { anthropic }, autoupdate: false });
        return run(binary("opencode", "bin/opencode"), ["run", "--pure", "-m", "anthropic/mock", "Go"], {
          OPENCODE_DISABLE_MODELS_FETCH: "1",
          npm_config_offline: "true",
        });
      }),
  },
  mcporter: {
    era: "legacy",
    oneCall: true,
    async drive(server, calls) {
      const config = save("mcporter.json", mcpServers(server));
      const ask = (...args: string[]) => run("mcporter", ["--config", config, ...args]);
      return {
        tools: names(JSON.parse(await ask("list", "peer", "--json")).tools),
        // It fails if the tool does, after it has printed the result.
        results: await inTurn(calls, (name, args) =>
          ask("call", `peer.${name}`, "--args", JSON.stringify(args)).catch(({ stdout }) => stdout),
        ),
      };
    },
  },
  "@modelcontextprotocol/inspector (legacy)": { era: "legacy", oneCall: true, drive: inspector("legacy") },
  "@modelcontextprotocol/inspector (modern)": { era: "modern", oneCall: true, drive: inspector("modern") },
  "@ai-sdk/mcp": {
    era: "modern",
    answers: true,
    async drive(server, calls) {
      const { createMCPClient, ElicitationRequestSchema } = load("@ai-sdk/mcp");
      const { Experimental_StdioMCPTransport: Stdio } = load("@ai-sdk/mcp/mcp-stdio");
      // On stdio it would take a server that needs more than a second to start for a legacy one.
      const patient = { waitsForProtocolVersionDiscovery: true };
      const transport =
        "url" in server ? { type: "http", ...server } : Object.assign(new Stdio(server), patient);
      const client = await createMCPClient({ transport, capabilities: { elicitation: {} } });
      client.onElicitationRequest(ElicitationRequestSchema, () => ACCEPT);
      const tools = await client.tools();
      const results = await inTurn(calls, (name, args) => tools[name].execute(args, {}));
      await client.close();
      return { tools: Object.keys(tools), results };
    },
  },
  "@mastra/mcp": {
    era: "modern",
    answers: true,
    async drive(server, calls) {
      const entry = "url" in server ? { url: new URL(server.url) } : server;
      const peer = { ...entry, inputRequests: async () => ACCEPT };
      const client = new (load("@mastra/mcp").MCPClient)({ servers: { peer } });
      const tools = await client.listTools();
      const results = await inTurn(calls, (name, args) => tools[`peer_${name}`].execute(args, {}));
      await client.disconnect();
      return { tools: Object.keys(tools), results };
    },
  },
  "@openai/agents": {
    era: "modern",
    async drive(server, calls) {
      const { MCPServerStdio, MCPServerStreamableHttp } = load("@openai/agents");
      const Connection = "url" in server ? MCPServerStreamableHttp : MCPServerStdio;
      const client = new Connection({ ...server, clientSessionTimeoutSeconds: 60 });
      await client.connect();
      const tools = names(await client.listTools());
      const results = await inTurn(calls, (name, args) => client.callTool(name, args));
      await client.close();
      return { tools, results };
    },
  },
  "@langchain/mcp-adapters": {
    era: "modern",
    answers: true,
    async drive(server, calls) {
      const { MCPAdapter, createMCPElicitationResume } = load("@langchain/mcp-adapters");
      const { entrypoint, Command, MemorySaver } = load("@langchain/langgraph");
      const client = new MCPAdapter({ servers: { peer: server } });
      const tools = await client.listTools();
      const results = await inTurn(calls, async (name, args) => {
        const tool = tools.find((tool: Wire) => tool.name.endsWith(name));
        const graph = entrypoint({ name, checkpointer: new MemorySaver() }, () => tool.invoke(args));
        const thread = { configurable: { thread_id: "1" } };
        const first = await graph.invoke({}, thread);
        const [question] = first.__interrupt__ ?? [];
        if (!question) return first;
        // Resuming makes the call again from its first round, and answers by the keys of the first time.
        const answers = Object.fromEntries(Object.keys(question.value.requests).map((key) => [key, ACCEPT]));
        const resume = createMCPElicitationResume(question, answers);
        return graph.invoke(new Command({ resume }), thread).catch(String);
      });
      await client.close();
      return { tools: names(tools), results };
    },
  },
};
