/** A question often repeats an argument of its call, as `Delete a.txt?` does. That tells whose it is. */
import { fromJson, isRecord, type Json } from "../../protocol/json/bytes.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { ELICIT, type Question } from "../../protocol/questions.ts";

const SHORTEST_ARGUMENT = 3;
/** These bound the search, which is repeated for each call that might have asked. */
const MAX_ARGUMENTS = 32;
const MAX_ARGUMENT_BYTES = 4096;
const MAX_TEXT = 16 * 1024;
const MAX_OCCURRENCES = 16;
const WORD_CHARACTER = /[\p{L}\p{N}_]/u;

/** The strings among a call's arguments, nested ones included, and the URI of a read. */
export function stringArguments(params: Fields): string[] {
  const named = params.object("arguments");
  const values = named ? named.keys().map((key) => named.get(key)) : [params.get("uri")];
  return values
    .filter((value): value is Json => value !== undefined && value.length <= MAX_ARGUMENT_BYTES)
    .flatMap((value) => stringsIn(fromJson(value)))
    .filter((text) => text.length >= SHORTEST_ARGUMENT)
    .slice(0, MAX_ARGUMENTS);
}

/** What a question says to the person or the model, without the words of its schema. */
export function wordingOf({ method, params }: Question): string {
  if (method === ELICIT) return (params.string("message") ?? "").slice(0, MAX_TEXT);
  const contents = [params.value("messages")].flat().flatMap((each) => (isRecord(each) ? each.content : []));
  const texts = contents.map((block) =>
    isRecord(block) && typeof block.text === "string" ? block.text : "",
  );
  return texts.join("\n").slice(0, MAX_TEXT);
}

/** The length of the longest argument that stands in the text as a whole, or 0. */
export function longestRepeat(text: string, strings: readonly string[]): number {
  let longest = 0;
  for (const string of strings)
    if (string.length > longest && standsIn(text, string)) longest = string.length;
  return longest;
}

function standsIn(text: string, string: string): boolean {
  for (let at = -1, tries = 0; tries < MAX_OCCURRENCES; tries++) {
    at = text.indexOf(string, at + 1);
    if (at < 0) break;
    // A letter may take two code units.
    const end = at + string.length;
    const before = [...text.substring(at - 2, at)].at(-1) ?? "";
    const [after = ""] = text.substring(end, end + 2);
    if (!WORD_CHARACTER.test(before + after)) return true;
  }
  return false;
}

function stringsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  return typeof value === "object" && value ? Object.values(value).flatMap(stringsIn) : [];
}
