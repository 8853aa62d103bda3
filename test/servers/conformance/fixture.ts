// The terms in which the conformance fixtures are written once for both eras.

// biome-ignore lint/suspicious/noExplicitAny: fixtures take and give whatever is on the wire
export type Wire = any;

export interface Question {
  method: string;
  params?: object;
}

/** What a tool or prompt can do while it runs. Each era's server supplies it in its own way. */
export interface Context {
  ask(question: Question): Promise<Wire>;
  log(data: string): Promise<void>;
  progress(progress: number, total: number): Promise<void>;
  /** Cuts the response stream, where it can be resumed. */
  disconnect?(): void;
}

/** A tool or a prompt: its entry in the list, and `run`. */
export interface Fixture<C = Context> {
  description: string;
  run(args: Wire, context: C): Wire;
  [listed: string]: unknown;
}

export const text = (text: string) => ({ type: "text", text });
export const say = (words: string) => ({ content: [text(words)] });

export function objectOf(properties: object, required = Object.keys(properties)) {
  return { type: "object", properties, required };
}

export function form(message: string, properties: object, required?: string[]): Question {
  return {
    method: "elicitation/create",
    params: { message, requestedSchema: objectOf(properties, required) },
  };
}

export function sample(prompt: string): Question {
  const messages = [{ role: "user", content: text(prompt) }];
  return { method: "sampling/createMessage", params: { messages, maxTokens: 100 } };
}

export function listed<C>(fixtures: Record<string, Fixture<C>>, defaults: object = {}): Wire[] {
  return Object.entries(fixtures).map(([name, { run: _, ...entry }]) => ({ name, ...defaults, ...entry }));
}

export function find<C>(fixtures: Record<string, Fixture<C>>, name: string): Fixture<C> {
  if (Object.hasOwn(fixtures, name)) return fixtures[name];
  throw rpcError(-32602, `Unknown name: ${name}`);
}

/** Both SDKs send a thrown error's `code` and `data`. */
export function rpcError(code: number, message: string, data?: object) {
  return Object.assign(new Error(message), { code, data });
}
