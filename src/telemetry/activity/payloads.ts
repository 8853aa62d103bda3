/** Payloads as the audit log and the page keep them: cut short, and without what looks like a credential. */
import { decode, detached } from "../../protocol/json/bytes.ts";
import type { Reply } from "../../protocol/message.ts";

const MAX_BYTES = 4096;

/** A handle opens its call, and a question may hold a login link. Questions are kept apart. */
const LEFT_OUT = {
  requestState: undefined,
  taskId: undefined,
  task: undefined,
  tasks: undefined,
  inputRequests: undefined,
};

const SECRET_KEY =
  "(?:token|secret|pass(?:word|wd|phrase)|(?:access|api|private|secret)[_-]?key|authorization|cookie|credentials?)";
/** The string under a key such as `password`. */
const NAMED_SECRET = new RegExp(String.raw`(${SECRET_KEY}"\s*:\s*")(?:\\.|[^"\\])*`, "gi");
/** The same in JSON that stands inside a string, as in a result's text, where all is escaped once more. */
const NESTED_SECRET = new RegExp(String.raw`(${SECRET_KEY}\\"\s*:\s*\\")(?:\\\\\\?.|\\[^"\\]|[^"\\])*`, "gi");
const BEARER = /(bearer )[\w.~+/=-]{8,}/gi;
/** A JWT begins a word, or follows an escape such as `\n`. */
const JWT = /(\b|\\[bfnrt]|\\u\w{4})eyJ[\w-]{8}[\w.-]*/g;
/** The text may have been cut before the `@`. */
const URL_PASSWORD = /(:\/\/[^\s/:@"\\]*:)[^\s/@"\\]+(?=@|$)/g;
/** In each, the first group is what comes before the secret. */
const SECRETS = [NAMED_SECRET, NESTED_SECRET, BEARER, JWT, URL_PASSWORD];

/** The text of a byte string, which ends in `…` if it was cut. */
export function payloadText(bytes: string | undefined): string | undefined {
  if (bytes === undefined) return undefined;
  if (bytes.length <= MAX_BYTES) return withoutSecrets(decode(bytes));
  // The cut may fall inside a character.
  return `${withoutSecrets(decode(bytes.slice(0, MAX_BYTES)).replace(/\ufffd$/, ""))}…`;
}

/** A copy that may be kept. */
export function withoutSecrets(text: string | undefined): string | undefined {
  return text && detached(SECRETS.reduce((masked, secret) => masked.replace(secret, "$1***"), text));
}

/** A reply's result, or its error. */
export function excerptOfReply({ result, error }: Reply): string | undefined {
  return payloadText((result?.with(LEFT_OUT) ?? error)?.json);
}
