#!/usr/bin/env node
import { Command } from "commander";
import { ConfigError } from "../config/error.ts";
import { addFlags, type Flags, flagsFromVariables, flagsOf, repeated } from "../config/flags.ts";
import { loadSettings } from "../config/load.ts";
import type { Settings } from "../config/settings.ts";
import { VERSION } from "../config/version.ts";
import type { Services } from "../routing/services.ts";
import type { CallOptions } from "./client/call.ts";
import type { CallerFlags } from "./doctor/access.ts";

const USAGE_ERROR = 2;
const EXAMPLES = `
Examples:
  mcp-bridge -- npx -y some-server                       serve it at http://127.0.0.1:8808/mcp
  mcp-bridge --upstream https://host/mcp --listen stdio  a remote server, for a local client
  mcp-bridge call echo message=hi -- npx -y some-server  try one of its tools
  mcp-bridge doctor --config servers.json                check each server of a file`;

// What follows `--` is the server's command line, whatever it looks like.
const cut = process.argv.includes("--") ? process.argv.indexOf("--") : process.argv.length;
const serverCommand = process.argv.slice(cut + 1);

/** Reads the settings. The `fixed` flags outrank those of the command line. */
type Load = (fixed?: Flags) => Settings;

/** Gives a command the common flags and its action, and ends the process with the action's exit code. */
function define<Own>(
  command: Command,
  run: (load: Load, flags: Own, words: string[]) => Promise<number>,
): void {
  addFlags(command)
    .usage(`${command.usage().replace(" [command]", "")} [-- command...]`)
    .action(() => {
      const flags = flagsOf<Own>(command);
      const load: Load = (fixed) => loadSettings({ ...flags, ...fixed }, serverCommand);
      return exitAfter(() => run(load, flags, command.args));
    });
}

async function exitAfter(run: () => Promise<number>): Promise<never> {
  try {
    process.exit(await run());
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    process.stderr.write(`mcp-bridge: ${error.message}\n`);
    process.exit(USAGE_ERROR);
  }
}

/** A misspelt flag's value may be a secret. */
function usageError(text: string): string {
  return text.replace(/^error:/, "mcp-bridge:").replace(/(unknown option '[^=']*)=.*'/s, "$1'");
}

const program = new Command("mcp-bridge")
  .description("Connects MCP clients and servers of any revision, over any transport.")
  .version(VERSION)
  .enablePositionalOptions()
  .addHelpText("after", EXAMPLES)
  .showHelpAfterError("A server's command goes after --. See mcp-bridge --help.")
  .configureOutput({ outputError: (text, write) => write(usageError(text)) })
  .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : USAGE_ERROR));

define(program, async (load) => (await import("./serve.ts")).serve(load));

define<{ json?: boolean } & CallerFlags>(
  program
    .command("doctor")
    .description("check each server, Redis and the JWT issuer, and say how to fix what is broken")
    .option("--json", "print the report as JSON")
    .option("--as <caller>", "also show what this caller gets, and by which rule")
    .option("--claim <name=value>", "a claim of that caller's JWT; may be repeated", repeated),
  async (load, flags) =>
    (await import("./doctor/doctor.ts")).doctor(load(), flags.json ? "json" : "table", flags),
);

program
  .command("status")
  .description("ask a running bridge for its servers, sessions, parked calls and tasks")
  .argument("[url]", "the bridge, or its adminListen", "http://127.0.0.1:8808")
  .option("--json", "print the status as JSON")
  .addHelpText("after", "\nA bridge with authentication wants an admin's token in MCP_BRIDGE_TOKEN.")
  .action((url: string, { json = false }) =>
    exitAfter(async () => (await import("./status.ts")).status(url, json)),
  );

/** The settings of a command that is its own bridge's one client. Its log must not bury the result. */
function forOwnClient(load: Load, { logLevel }: Flags): Settings {
  return load({
    listen: "stdio",
    logLevel: logLevel ?? (flagsFromVariables(process.env).logLevel ? undefined : "warn"),
  });
}

define<Flags & { json?: boolean }>(
  program.command("tools").description("list the tools").option("--json", "print their definitions as JSON"),
  async (load, flags) => (await import("./client/tools.ts")).tools(forOwnClient(load, flags), flags),
);

define<Flags & CallOptions>(
  program
    .command("call")
    .description("call a tool, and answer its questions")
    .argument("<name>", "the tool")
    .argument("[key=value...]", "its arguments, typed by its schema")
    .option("--args <json>", "its arguments as one JSON object")
    .option("--answer <json>", "the answer to a question; may be repeated", repeated)
    .option("--json", "print the result as it came"),
  async (load, flags, words) =>
    (await import("./client/call.ts")).call(forOwnClient(load, flags), words, flags),
);

/** Runs a command that needs the bridge's stores, but serves no client. */
async function withServices(
  load: Load,
  run: (servers: Settings["servers"], services: Services) => Promise<number>,
): Promise<number> {
  // It opens no port, so it needs no authentication, whatever `listen` says.
  const settings = load({ allowAnonymous: true });
  const [{ createLogger }, { startServices, stopServices }] = await Promise.all([
    import("../telemetry/log.ts"),
    import("../routing/services.ts"),
  ]);
  const services = await startServices(settings, createLogger(settings.logLevel), false);
  return run(settings.servers, services).finally(() => stopServices(services));
}

define(program.command("login").description("log in to the remote servers that need OAuth"), async (load) =>
  withServices(load, (await import("./login.ts")).login),
);

define<{ caller?: string }>(
  program
    .command("logout")
    .description("forget logins to remote servers, and revoke them")
    .option("--caller <name>", "forget this caller's own logins, and not the shared ones"),
  (load, { caller }) =>
    withServices(load, async (servers, services) =>
      (await import("./logout.ts")).logout(servers, services, caller),
    ),
);

await program.parseAsync(process.argv.slice(0, cut));
