/** Numbers and states in words, for the page and for `mcp-bridge status`. */
import type { CallView } from "../telemetry/activity/overview.ts";

export function duration(ms: number): string {
  if (ms < 9.95) return `${Number(Math.max(ms, 0).toFixed(1))} ms`;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  return ms < 9950 ? `${Number((ms / 1000).toFixed(1))} s` : age(ms);
}

/** In whole units, since it is shown ticking. */
export function age(ms: number): string {
  const seconds = Math.max(Math.round(ms / 1000), 0);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (minutes === 0) return `${seconds} s`;
  if (hours === 0) return `${minutes} min`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

export function count(value: number): string {
  return value.toLocaleString("en", value < 100_000 ? {} : { notation: "compact" });
}

export function plural(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** A share that is neither none nor all never reads as 0% or 100%. */
export function percent(part: number, whole: number): string {
  if (part === 0 || part === whole) return part === 0 ? "0%" : "100%";
  const share = Math.min(Math.max((100 * part) / whole, 0.1), 99.9);
  return `${Number(share.toFixed(share < 10 || share > 99 ? 1 : 0))}%`;
}

export function timeOfDay(time: number): string {
  return new Date(time).toTimeString().slice(0, 8);
}

/** The endpoint of all servers has no name but `*`. */
export function endpointLabel(name: string): string {
  return name === "*" ? "all servers" : name;
}

const QUESTIONS: Readonly<Record<string, string>> = {
  form: "a form",
  url: "a visit to a URL",
  sampling: "a model's reply",
  roots: "the roots",
};

export function questionLabel(kind: string): string {
  return QUESTIONS[kind] ?? "an answer";
}

/** The question that a call has waited on longest. */
export function openQuestionOf({ questions }: CallView) {
  return questions.find(({ action }) => action === undefined);
}
