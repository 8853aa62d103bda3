// The server of ledger-session.mjs, on stdio.   node ledger.mjs legacy|modern [FILE] [more words]
import { createInterface } from "node:readline";
import { note, openLedgerSession } from "./ledger-session.mjs";

const [era, file, ...rest] = process.argv.slice(2);
const words = rest.filter((word) => !word.startsWith("--api-key"));

/** `"depth": N` goes out as arrays nested that deep, which JSON.stringify could not do. */
function send(message) {
  const nest = (_match, depth) => `"depth":${"[".repeat(depth)}${"]".repeat(depth)}`;
  const line = JSON.stringify({ jsonrpc: "2.0", ...message });
  return process.stdout.write(`${message.result?.depth ? line.replace(/"depth":(\d+)/, nest) : line}\n`);
}

const session = openLedgerSession({ era, file, words, owner: process.env.OWNER, send });
note(file, "start");
// Careless servers print their settings.
if (process.env.API_TOKEN) console.error(`starting with ${process.env.API_TOKEN} and ${rest.join(" ")}`);
process.stdout.on("error", () => process.exit());
createInterface({ input: process.stdin })
  .on("close", () => process.exit())
  .on("line", (line) => session.receive(JSON.parse(line)));
