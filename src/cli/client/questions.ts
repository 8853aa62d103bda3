import { BridgeError } from "../../protocol/errors.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { fits, isUrlQuestion, type Question } from "../../protocol/questions.ts";
import { Scope } from "../../runtime/scope.ts";
import { follow, type Signal } from "../../runtime/stop.ts";
import { printable } from "../../telemetry/readable.ts";
import { table } from "../table.ts";
import { choicesOf, faultsIn, fieldsOf } from "./form.ts";
import { type Property, typeName } from "./schema.ts";
import type { Screen } from "./screen.ts";
import { INTERRUPTED } from "./session.ts";

/** Answers a call's questions, one at a time: with each `--answer` in turn, and then by asking the person. */
export class TerminalQuestions {
  readonly #screen: Screen;
  readonly #asker: string;
  readonly #given: Fields[];
  readonly #scope = new Scope();
  #last: Promise<unknown> = Promise.resolve();

  /** `asker` is who the person is told that the questions come from. */
  constructor(screen: Screen, asker: string, given: readonly Fields[]) {
    this.#screen = screen;
    this.#asker = asker;
    this.#given = [...given];
  }

  /** It rejects if there is no answer to be had. */
  answer(question: Question, withdrawn: Signal): Promise<Fields> {
    const open = new Scope(this.#scope);
    const unfollow = follow(withdrawn, open);
    const answer = this.#last.then(() => this.#put(question, open)).finally(unfollow);
    this.#last = answer.catch(() => {});
    return answer;
  }

  /** Withdraws the questions that are still open, and resolves once the terminal is free again. */
  async close(): Promise<void> {
    this.#scope.abort();
    await this.#last;
  }

  async #put(question: Question, withdrawn: Signal): Promise<Fields> {
    withdrawn.throwIfAborted();
    const { params } = question;
    const url = isUrlQuestion(question) ? pageOf(params) : undefined;
    const fields = fieldsOf(params);
    const screen = this.#screen;
    screen.say(`${this.#asker} asks: ${params.string("message") ?? ""}${url ? `\n  ${url.href}` : ""}`);
    if (url?.hostname.includes("xn--"))
      screen.say("Take care: the letters of this host's name may imitate another's.");

    const given = this.#given.shift();
    const unanswered = (problem: string) => {
      if (fields.length > 0) screen.say(table(fields.map(rowOf), "  "));
      return new BridgeError("question_refused", `${problem} The call is cancelled.`);
    };
    if (given) {
      const answer = isWholeAnswer(question, given, fields)
        ? given
        : Fields.of({ action: "accept", content: url ? undefined : given });
      const faults =
        answer.string("action") === "accept"
          ? faultsIn(fields, answer.object("content") ?? Fields.EMPTY)
          : [];
      if (faults.length > 0) throw unanswered(`The --answer does not fit. ${faults.join(" ")}`);
      return answer;
    }
    if (!screen.attended) {
      const example = fields.length > 0 ? `{"field": value}` : "{}";
      throw unanswered(
        `There is no terminal to ask on. Answer with --answer '${example}', or with --answer '{"action": "decline"}'.`,
      );
    }
    return screen.prompt(() => askPerson(url, fields, withdrawn));
  }
}

async function askPerson(
  url: URL | undefined,
  fields: readonly Property[],
  withdrawn: Signal,
): Promise<Fields> {
  const { fillIn, visit } = await import("./prompts.ts");
  const prompts = new AbortController();
  withdrawn.addEventListener("abort", () => prompts.abort());
  withdrawn.throwIfAborted();
  try {
    return await (url ? visit(url, prompts.signal) : fillIn(fields, prompts.signal));
  } catch (error) {
    // While a prompt is open, Ctrl-C is a key and no signal.
    throw (error as Error).name === "ExitPromptError" ? INTERRUPTED : error;
  }
}

/** Any other scheme would let a server start a program on this machine. */
function pageOf(params: Fields): URL {
  const text = params.string("url") ?? "";
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol === "https:" || url?.protocol === "http:") return url;
  throw new BridgeError(
    "question_refused",
    `The server asks to open ${printable(text)}, which is no web page. The call is cancelled.`,
  );
}

/** An `--answer` is a form's fields, unless it has the shape of the protocol's own answer. */
function isWholeAnswer(question: Question, given: Fields, fields: readonly Property[]): boolean {
  return (
    fits(question, given) &&
    (given.object("content") !== undefined || fields.every(({ name }) => name !== "action"))
  );
}

function rowOf(field: Property): string[] {
  const { name, schema, required } = field;
  const choices = choicesOf(field).map(({ value }) => value);
  const about = [
    schema.string("description") ?? schema.string("title") ?? [],
    choices.length > 0 ? `(${choices.join(", ")})` : [],
  ];
  return [name, typeName(field), required ? "required" : "", about.flat().join(" ")];
}
