import { detached, isRecord } from "../protocol/json/bytes.ts";
import { Fields } from "../protocol/json/fields.ts";
import { elementsOf } from "../protocol/json/scanner.ts";
import type { Reply } from "../protocol/message.ts";
import { ANNOTATION, type MirroredParam, mirroredParams } from "../protocol/mirror.ts";
import { type ListPage, toolPages } from "../protocol/tool-list.ts";
import { within } from "../runtime/deadline.ts";

/** What the bridge needs to know of a tool in order to call it. */
export interface ToolFacts {
  readonly mirrored: readonly MirroredParam[];
  readonly taskSupport: string | undefined;
  /** Read-only or idempotent, so running it twice does no harm. */
  readonly repeatable: boolean;
}

export const PLAIN_TOOL: ToolFacts = { mirrored: [], taskSupport: undefined, repeatable: false };

/** A server that cannot list its tools may still run them. */
const PATIENCE_MS = 5000;
/** How long a call waits for the pages after the first, unless it depends on them. */
const LATER_PAGES_MS = 250;
/** After this many failures in a row, calls stop waiting for the list. */
const MAX_FAILURES = 3;
const FRESH_MS = 30_000;
const MAX_TOOLS = 100_000;

export async function listTools(listPage: ListPage): Promise<Fields[]> {
  const pages: Fields[][] = [];
  for await (const page of toolPages(listPage)) pages.push(toolsOn(page));
  return pages.flat();
}

export function toolsOn(page: Fields): Fields[] {
  return (elementsOf(page.get("tools")) ?? []).map((tool) => Fields.parse(tool) ?? Fields.EMPTY);
}

/** A tool's mirrored arguments, or what is wrong with its annotations. */
export function mirroredBy(tool: Fields | undefined): ReturnType<typeof mirroredParams> {
  return tool?.get("inputSchema")?.includes(ANNOTATION) ? mirroredParams(tool.value("inputSchema")) : [];
}

/** The facts about a server's tools, fetched when the first call needs them. */
export class Catalog {
  readonly #listPage: ListPage;
  #tools = new Map<string, ToolFacts>();
  #reading: Reading | undefined;
  /** Whether calls have stopped waiting for the list, and take an unknown tool for a plain one. */
  #settled = false;
  #failures = 0;
  /** The page that was last taken in, so that the same again costs one comparison. An idle session must not keep it. */
  #shown: WeakRef<Fields> | undefined;
  #staleAt = 0;

  constructor(listPage: ListPage) {
    this.#listPage = listPage;
  }

  /** A first call waits for the page with its tool. Unless the facts are `needed`, it gives up early. */
  facts(name: string, needed = true): ToolFacts | Promise<ToolFacts> {
    // Not every server announces its changes. Those are picked up behind the call.
    if (performance.now() >= this.#staleAt) this.#reading ??= this.#read();
    const known = this.#tools.get(name);
    const reading = this.#reading;
    if (known || this.#settled || !reading) return known ?? PLAIN_TOOL;
    return reading.factsOf(name, needed);
  }

  /** A client has been given this reply to `tools/list`, and will call the tools as it describes them. */
  shown({ result }: Reply): void {
    if (!result || this.#shown?.deref()?.get("tools") === result.get("tools")) return;
    this.#shown = new WeakRef(result);
    takeIn(result, this.#tools);
  }

  invalidate(): void {
    this.#tools = new Map();
    this.#reading = undefined;
    this.#settled = false;
    this.#shown = undefined;
    this.#staleAt = 0;
  }

  #read(): Reading {
    const reading = new Reading(this.#listPage, (tools) => {
      if (this.#reading !== reading) return;
      this.#reading = undefined;
      this.#failures = tools ? 0 : this.#failures + 1;
      this.#settled ||= tools !== undefined || this.#failures >= MAX_FAILURES;
      if (!tools) return;
      this.#tools = tools;
      this.#shown = undefined;
      this.#staleAt = performance.now() + FRESH_MS;
    });
    return reading;
  }
}

/** One pass through the list, which gives each tool's facts as soon as its page has come. */
class Reading {
  readonly #tools = new Map<string, ToolFacts>();
  readonly #patientUntil = performance.now() + PATIENCE_MS;
  #hastyUntil = this.#patientUntil;
  /** Resolves to false at the end of the list. */
  #nextPage: Promise<boolean>;

  /** `ended` gets all the tools, or nothing if a page has failed. */
  constructor(listPage: ListPage, ended: (tools?: Map<string, ToolFacts>) => void) {
    this.#nextPage = this.#take(toolPages(listPage), ended);
  }

  async factsOf(name: string, needed: boolean): Promise<ToolFacts> {
    for (let more = true; more && !this.#tools.has(name); ) {
      const left = (needed ? this.#patientUntil : this.#hastyUntil) - performance.now();
      more = left > 0 && (await within(left, this.#nextPage)) === true;
    }
    return this.#tools.get(name) ?? PLAIN_TOOL;
  }

  async #take(
    pages: AsyncGenerator<Fields>,
    ended: (tools?: Map<string, ToolFacts>) => void,
  ): Promise<boolean> {
    const page = await pages.next().catch(() => undefined);
    if (!page || page.done) {
      ended(page && this.#tools);
      return false;
    }
    takeIn(page.value, this.#tools);
    this.#hastyUntil = Math.min(this.#hastyUntil, performance.now() + LATER_PAGES_MS);
    this.#nextPage = this.#take(pages, ended);
    return true;
  }
}

function takeIn(page: Fields, tools: Map<string, ToolFacts>): void {
  for (const [name, facts] of toolsOn(page).map(entryOf)) {
    if (tools.size < MAX_TOOLS || tools.has(name)) tools.set(name, facts);
  }
}

function entryOf(tool: Fields): [string, ToolFacts] {
  const mirrored = mirroredBy(tool);
  const hints = tool.value("annotations");
  const facts = {
    mirrored: Array.isArray(mirrored) && mirrored.length > 0 ? mirrored : PLAIN_TOOL.mirrored,
    taskSupport: detached(tool.object("execution")?.string("taskSupport")),
    repeatable: isRecord(hints) && (hints.readOnlyHint === true || hints.idempotentHint === true),
  };
  return [detached(tool.string("name") ?? ""), facts];
}
