// What the server offers in both eras.
import { transferResult } from "../payloads.ts";
import { membersOf, type Params } from "./message.ts";

export const SERVER_INFO = { name: "bench", version: "1.0.0" };
export const CAPABILITIES = { tools: { listChanged: true } };

const PURPOSES = {
  echo: "Returns its text.",
  transfer: "Counts the bytes that it was sent, and returns the payload that is wanted.",
  ask: "Asks the user for a word, and returns it after its own text.",
  notify: "Announces that the list of tools has changed.",
  parent: "Returns the id of the process that started this server.",
  ...Object.fromEntries(
    Array.from({ length: 15 }, (_, index) => [`echo_${index}`, "Returns its text, and lengthens the list."]),
  ),
};

export const TOOLS = Object.entries(PURPOSES).map(([name, description]) => ({
  name,
  description,
  inputSchema: { type: "object", properties: { text: { type: "string", description: "Any text." } } },
}));

const VERBS = ["list", "create", "update", "delete", "find", "export", "share"];
const NOUNS = [
  "issue",
  "page",
  "file",
  "table",
  "branch",
  "pod",
  "user",
  "invoice",
  "alert",
  "image",
  "note",
];

// With TOOLS set, the list is filled up to that number with tools of a real one's size, about 2 KB.
for (let at = TOOLS.length; at < Number(process.env.TOOLS); at++) {
  const [verb, noun] = [VERBS[at % VERBS.length], NOUNS[at % NOUNS.length]];
  const description = `Lets you ${verb} one ${noun} of workspace ${at}. `.repeat(40);
  TOOLS.push({ ...(TOOLS[0] as (typeof TOOLS)[0]), name: `${verb}_${noun}_${at}`, description });
}

export function question(text: string | undefined) {
  const requestedSchema = { type: "object", properties: { word: { type: "string" } }, required: ["word"] };
  return { method: "elicitation/create", params: { mode: "form", message: text, requestedSchema } };
}

export function textResult(text: string): string {
  return `"content":[{"type":"text","text":${JSON.stringify(text)}}]`;
}

const transfers = new Map<string, Buffer>();

/** The members of the result, for the tools that are the same in both eras. */
export function run({ name, arguments: args = {} }: Params): string | Buffer | undefined {
  if (name?.startsWith("echo")) return textResult(args.text ?? "");
  if (name === "parent") return textResult(String(process.ppid));
  if (name !== "transfer") return undefined;
  const bytes = args.sent?.[1] ?? 0;
  const key = JSON.stringify([args.wanted, bytes]);
  if (!transfers.has(key)) transfers.set(key, Buffer.from(membersOf(transferResult(args.wanted, bytes))));
  return transfers.get(key);
}
