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

const SECRET_KEY = "(?:token|secret|passw(?:or)?d|(?:api|private)[_-]?key|authorization|cookie|credentials?)";
/** The string under a key such as `password`. */
const NAMED_SECRET = new RegExp(String.raw`(${SECRET_KEY}"\s*:\s*")(?:\\.|[^"\\])*`, "gi");
/** The same in JSON that stands inside a string, as in a result's text, where all is escaped once more. */
const NESTED_SECRET = new RegExp(String.raw`(${SECRET_KEY}\\"\s*:\s*\\")(?:\\\\\\?.|\\[^"\\]|[^"\\])*`, "gi");
const BEARER_OR_JWT = /(?<=\bBearer )[\w.~+/=-]{8,}|\beyJ[\w-]{8,}\.[\w.-]*/g;

/** The text of a byte string, which ends in `…` if it was cut. */
export function payloadText(bytes: string | undefined): string | undefined {
  if (bytes === undefined) return undefined;
  // The cut may fall inside a character.
  const text =
    bytes.length > MAX_BYTES ? `${decode(bytes.slice(0, MAX_BYTES)).replace(/\ufffd$/, "")}…` : decode(bytes);
  return withoutSecrets(text);
}

/** A copy that may be kept. */
export function withoutSecrets(text: string | undefined): string | undefined {
  return detached(
    text?.replace(NAMED_SECRET, "$1***").replace(NESTED_SECRET, "$1***").replace(BEARER_OR_JWT, "***"),
  );
}

/** A reply's result, or its error. */
export function excerptOfReply({ result, error }: Reply): string | undefined {
  return payloadText((result?.with(LEFT_OUT) ?? error)?.json);
}
