/** Puts a question to the person at the terminal. It is loaded for the first one. */

import { checkbox, confirm, input, select } from "@inquirer/prompts";
import { openBrowser } from "../../auth/oauth/browser.ts";
import { decode, fromJson, type Json, jsonArray, toJson } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { printable } from "../../telemetry/readable.ts";
import { choicesOf, faultIn } from "./form.ts";
import { type Property, typedValue } from "./schema.ts";

const DECLINE = Fields.of({ action: "decline" });
const YES_OR_NO = [
  { name: "no", value: toJson(false) },
  { name: "yes", value: toJson(true) },
];

/** Stdout is for the result alone. */
const on = (signal: AbortSignal) => ({ output: process.stderr, signal });

/** The person may go over the answers again before any is sent. */
export async function fillIn(fields: readonly Property[], signal: AbortSignal): Promise<Fields> {
  // A form with no fields is a confirmation, which a stray Enter must not give.
  const opening =
    fields.length > 0 ? { message: "Answer it?" } : { message: "Do you agree?", default: false };
  if (!(await confirm(opening, on(signal)))) return DECLINE;

  let content = Fields.EMPTY;
  for (const { name, schema } of fields) content = content.with({ [name]: schema.get("default") });
  for (let next = fields.length > 0 ? "Change" : "Send"; next !== "Send"; ) {
    for (const field of fields)
      content = content.with({ [field.name]: await askFor(field, content.get(field.name), signal) });
    next = await select(
      { message: "Send these answers?", choices: ["Send", "Change", "Decline"] },
      on(signal),
    );
    if (next === "Decline") return DECLINE;
  }
  return Fields.of({ action: "accept", content });
}

/** The address is on the screen, so a machine with no browser loses nothing. */
export async function visit(url: URL, signal: AbortSignal): Promise<Fields> {
  if (!(await confirm({ message: `Open this page on ${url.host}?`, default: false }, on(signal))))
    return DECLINE;
  openBrowser(url).catch(() => {});
  return Fields.of({ action: "accept" });
}

/** Undefined if the person leaves the field out. */
async function askFor(
  field: Property,
  before: Json | undefined,
  signal: AbortSignal,
): Promise<Json | undefined> {
  const { name, schema, required, types } = field;
  const about = schema.string("description");
  const message = printable(
    `${schema.string("title") ?? name}${required ? "" : " (optional)"}${about ? ` - ${about}` : ""}`,
  );
  const verdict = (json: Json | undefined) => {
    const fault = faultIn(field, json);
    return fault === undefined || printable(`It ${fault}`);
  };
  const offered = choicesOf(field).map(({ value, title }) => ({
    name: printable(title),
    value: toJson(value),
  }));

  if (offered.length > 0 && types.includes("array")) {
    const chosen = [before && fromJson(before)].flat().map((value) => JSON.stringify(value));
    // If an empty choice were left out, the server would take its default.
    const arrayOf = (items: readonly Json[]) =>
      items.length > 0 || required || schema.has("default") ? jsonArray(items) : undefined;
    const choices = offered.map((choice) => ({ ...choice, checked: chosen.includes(decode(choice.value)) }));
    const validate = (items: readonly { value: Json }[]) => verdict(arrayOf(items.map(({ value }) => value)));
    return arrayOf(await checkbox({ message, choices, validate }, on(signal)));
  }
  if (offered.length > 0 || types.includes("boolean")) {
    const choices = [
      ...(required ? [] : [{ name: "(no answer)", value: undefined }]),
      ...(offered.length > 0 ? offered : YES_OR_NO),
    ];
    return select<Json | undefined>(
      { message, choices, default: before && toJson(fromJson(before)) },
      on(signal),
    );
  }
  const shown = before && printable(before.startsWith('"') ? String(fromJson(before)) : decode(before));
  function read(text: string): Json | undefined {
    // The default is shown with its line breaks written out, and is sent as it was.
    if (text === shown) return before;
    return text === "" ? undefined : (typedValue(text, types) ?? toJson(text));
  }
  return read(await input({ message, default: shown, validate: (text) => verdict(read(text)) }, on(signal)));
}
