// A legacy stdio server whose one tool shows what the server was given. Its arguments name its vices.
import { once } from "node:events";
import { readdirSync, readlinkSync, unlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { createInterface } from "node:readline";

const vices = new Map(process.argv.slice(2).map((arg) => arg.split("=")));
if (vices.has("noisy")) console.log("Welcome!");
if (vices.has("pidFile")) writeFileSync(vices.get("pidFile"), String(process.pid));
if (vices.has("stubborn")) {
  process.on("SIGTERM", () => {});
  setTimeout(() => process.exit(), 120_000);
}
if (vices.has("lock")) {
  writeFileSync(vices.get("lock"), "", { flag: "wx" });
  process.on("exit", () => unlinkSync(vices.get("lock")));
}
if (vices.has("port")) {
  await once(
    createServer()
      .listen(Number(vices.get("port")), "127.0.0.1")
      .unref(),
    "listening",
  );
}

function descriptors() {
  return readdirSync("/proc/self/fd").flatMap((fd) => {
    try {
      return readlinkSync(`/proc/self/fd/${fd}`);
    } catch {
      return [];
    }
  });
}

let client = {};
const methods = {
  initialize({ protocolVersion, capabilities }) {
    client = capabilities;
    const revision = vices.get("revision") ?? protocolVersion;
    return {
      protocolVersion: revision,
      capabilities: { tools: {} },
      serverInfo: { name: "mirror", version: "1" },
    };
  },
  ping: () => ({}),
  "tools/list"() {
    if (vices.has("unlisted")) return undefined;
    const names = ["mirror", client.sampling && client.elicitation && "both", !client.sampling && "fallback"];
    return { tools: names.filter(Boolean).map((name) => ({ name, inputSchema: { type: "object" } })) };
  },
  "tools/call": ({ _meta, arguments: args }) => ({
    content: [],
    structuredContent: { _meta, env: process.env, pid: process.pid, fds: args.fds && descriptors() },
  }),
};

createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined || vices.has("mute")) return;
  const result = methods[method]?.(params);
  const reply = result ? { result } : { error: { code: -32601, message: "Method not found" } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
});
