import { detached, isRecord, type Json } from "../protocol/json/bytes.ts";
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
const FRESH_MS = 30_000;
const MAX_TOOLS = 100_000;

export async function listTools(listPage: ListPage): Promise<Fields[]> {
  const pages: Fields[][] = [];
  for await (const page of toolPages(listPage)) pages.push(toolsOn(page));
  return pages.flat();
}

function toolsOn(page: Fields): Fields[] {
  return (elementsOf(page.get("tools")) ?? []).map((tool) => Fields.parse(tool) ?? Fields.EMPTY);
}

/** A tool's mirrored arguments, or what is wrong with its annotations. */
export function mirroredBy(tool: Fields | undefined): ReturnType<typeof mirroredParams> {
  return tool?.get("inputSchema")?.includes(ANNOTATION) ? mirroredParams(tool.value("inputSchema")) : [];
}

/** The facts about a server's tools, fetched when the first call needs them. */
export class Catalog {
  readonly #listPage: ListPage;
  #tools: Map<string, ToolFacts> | undefined;
  #loading: Promise<ReadonlyMap<string, ToolFacts>> | undefined;
  /** The page that was last taken in, so that the same again costs one comparison. */
  #shown: Json | undefined;
  #staleAt = 0;

  constructor(listPage: ListPage) {
    this.#listPage = listPage;
  }

  facts(name: string): ToolFacts | Promise<ToolFacts> {
    if (!this.#tools) return this.#load().then((tools) => tools.get(name) ?? PLAIN_TOOL);
    // Not every server announces its changes. Those are picked up behind the call.
    if (performance.now() > this.#staleAt) void this.#load();
    return this.#tools.get(name) ?? PLAIN_TOOL;
  }

  /** A client has been given this reply to `tools/list`, and will call the tools as it describes them. */
  shown({ result }: Reply): void {
    const tools = this.#tools;
    if (!result || !tools || this.#shown === result.get("tools")) return;
    this.#shown = result.get("tools");
    for (const [name, facts] of toolsOn(result).map(entryOf)) {
      if (tools.size < MAX_TOOLS || tools.has(name)) tools.set(name, facts);
    }
  }

  invalidate(): void {
    this.#tools = undefined;
    this.#loading = undefined;
  }

  #load(): Promise<ReadonlyMap<string, ToolFacts>> {
    if (this.#loading) return this.#loading;
    const listed = listTools(this.#listPage).catch(() => undefined);
    const loading = within(PATIENCE_MS, listed).then((list) => {
      const tools = list ? new Map(list.map(entryOf)) : (this.#tools ?? new Map<string, ToolFacts>());
      if (this.#loading === loading) {
        this.#tools = tools;
        this.#shown = undefined;
        this.#loading = undefined;
        this.#staleAt = performance.now() + (list ? FRESH_MS : 0);
      }
      return tools;
    });
    this.#loading = loading;
    return loading;
  }
}

function entryOf(tool: Fields): [string, ToolFacts] {
  const mirrored = mirroredBy(tool);
  const hints = tool.value("annotations");
  const facts = {
    mirrored: Array.isArray(mirrored) ? mirrored : [],
    taskSupport: detached(tool.object("execution")?.string("taskSupport")),
    repeatable: isRecord(hints) && (hints.readOnlyHint === true || hints.idempotentHint === true),
  };
  return [detached(tool.string("name") ?? ""), facts];
}
