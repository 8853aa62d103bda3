import type { Parts } from "../lines.ts";
import { CLOSES, OPENS, type Payload } from "../payloads.ts";

export type Id = string | number;

export interface Answer {
  readonly content?: { readonly word?: string };
}

/** What a slow tool does: it works, asks if `beforeMs` is set, and works again. */
export interface Work {
  readonly beforeMs?: number;
  /** Whether the question repeats the call's text. If not, it holds that text in upper case. */
  readonly repeats?: boolean;
  readonly afterMs: number;
}

export interface Params {
  readonly _meta?: Readonly<Record<string, unknown>>;
  readonly name?: string;
  readonly arguments?: {
    readonly text?: string;
    readonly wanted?: Payload;
    readonly work?: Work;
    readonly sent?: readonly [opens: string, bytes: number, closes: string];
  };
  readonly protocolVersion?: string;
  readonly requestId?: Id;
  readonly taskId?: string;
  readonly task?: { readonly ttl?: number };
  readonly inputResponses?: { readonly word?: Answer };
  readonly notifications?: { readonly toolsListChanged?: boolean };
}

export interface Message {
  readonly id?: Id;
  readonly method?: string;
  readonly params?: Params;
  readonly result?: Answer;
}

/** Where the messages go that belong to one request. */
export interface Outlet {
  push(parts: Parts): void;
  /** The reply. `status` is for HTTP. */
  end(parts: Parts, status?: number): void;
}

export type Session = (message: Message, outlet: Outlet) => void;

const OPENING = Buffer.from(`["${OPENS}",`);
const CLOSING = Buffer.from(`,"${CLOSES}"]`);

/** A large argument is replaced by its length: parsing it would cost more than proxying it. */
export function parse(bytes: Buffer): Message {
  const opening = bytes.length > 4096 ? bytes.indexOf(OPENING) : -1;
  if (opening < 0) return JSON.parse(bytes.toString());
  const [start, end] = [opening + OPENING.length, bytes.lastIndexOf(CLOSING)];
  return JSON.parse(`${bytes.subarray(0, start)}${end - start}${bytes.subarray(end)}`);
}

export function encode(message: object): Parts {
  return [JSON.stringify({ jsonrpc: "2.0", ...message })];
}

/** An object's JSON without its braces. */
export function membersOf(value: object): string {
  return JSON.stringify(value).slice(1, -1);
}

/** A reply whose result holds `members`, then the text `more`. */
export function result(id: Id, members: string | Buffer, more = ""): Parts {
  const head = `{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":{`;
  return typeof members === "string" ? [`${head}${members}${more}}}`] : [head, members, `${more}}}`];
}
