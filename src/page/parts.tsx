/** What the page's sections are built from. */
import type { ComponentChildren } from "preact";

const STATES: Readonly<Record<string, readonly [tone: string, label: string]>> = {
  up: ["good", "Up"],
  idle: ["neutral", "Idle"],
  failing: ["bad", "Failing"],
  running: ["busy", "Running"],
  listening: ["busy", "Listening"],
  task: ["busy", "Task"],
  waiting: ["warn", "Waiting"],
  input_required: ["warn", "Asked"],
  ok: ["good", "OK"],
  tool_error: ["bad", "Tool error"],
  error: ["bad", "Error"],
  failed: ["bad", "Failed"],
  cancelled: ["neutral", "Cancelled"],
  abandoned: ["neutral", "Abandoned"],
};

export const toneOf = (state: string) => STATES[state]?.[0] ?? "neutral";
export const labelOf = (state: string) => STATES[state]?.[1] ?? state;

/** The state of a server or a call, as a coloured dot and a word. */
export function State({ of }: { of: string }) {
  return <span class={`state ${toneOf(of)}`}>{labelOf(of)}</span>;
}

interface CardProps {
  title: string;
  total?: number;
  tools?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ title, total, tools, children }: CardProps) {
  return (
    <section class="card" aria-label={title}>
      <div class="card-head">
        <h2>
          {title} {total ? <span class="total">{total}</span> : null}
        </h2>
        {tools}
      </div>
      {children}
    </section>
  );
}

export function Empty({ children }: { children: ComponentChildren }) {
  return <p class="empty">{children}</p>;
}

/** Which one of a list's rows is open. */
export interface OpenRow {
  open: string | undefined;
  onOpen(id: string | undefined): void;
}

interface RowProps extends OpenRow {
  id: string;
  class: string;
  summary: ComponentChildren;
  children: ComponentChildren;
}

/** A row that opens to show its children. */
export function Row({ id, open, onOpen, class: layout, summary, children }: RowProps) {
  const isOpen = open === id;
  return (
    <li>
      <button
        type="button"
        class={`row ${layout}`}
        aria-expanded={isOpen}
        onClick={() => onOpen(isOpen ? undefined : id)}
      >
        {summary}
      </button>
      {isOpen && <div class="details">{children}</div>}
    </li>
  );
}
