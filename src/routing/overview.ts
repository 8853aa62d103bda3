/** Puts together what the page and `status` show. It only reads what is in memory, and contacts no server. */

import { hostname } from "node:os";
import { stripVTControlCharacters } from "node:util";
import type { ServerSettings } from "../config/settings.ts";
import { VERSION } from "../config/version.ts";
import type { Json } from "../protocol/json/bytes.ts";
import { Fields } from "../protocol/json/fields.ts";
import { elementsOf } from "../protocol/json/scanner.ts";
import {
  durationOf,
  MINUTE_MS,
  MINUTES,
  type Minute,
  minuteOf,
  serverOf,
} from "../telemetry/activity/activity.ts";
import type {
  CallView,
  Focus,
  Latency,
  MinuteView,
  Oldest,
  Overview,
  ServerDetails,
  ServerView,
} from "../telemetry/activity/overview.ts";
import type { CallSummary } from "../telemetry/activity/records.ts";
import type { Route } from "./route.ts";
import type { Routes } from "./routes.ts";
import type { Services } from "./services.ts";

const MAX_OLDEST = 50;
const MAX_TOOLS = 1000;
const MAX_TEXT_LENGTH = 160;

type DateOf = (time: number) => number;

export function overviewOf(
  { activity, cluster, settings }: Services,
  { servers, merged, draining }: Routes,
  clientSessions: number,
  focus: Focus,
): Overview {
  const now = performance.now();
  // `performance.now()` stands still while the machine sleeps, so it is set against the date each time.
  const offset = Date.now() - now;
  const dateOf: DateOf = (time) => Math.round((offset + time) * 10) / 10;
  const view = (call: CallSummary) => callView(call, activity.idOf(call), focus, dateOf);
  const oldest = (calls: CallSummary[]): Oldest => ({
    total: calls.length,
    calls: calls
      .sort((a, b) => a.serial - b.serial)
      .slice(0, MAX_OLDEST)
      .map(view),
  });
  const open = [
    ...new Set([...activity.running.map(({ call }) => call), ...activity.conversations.paused.values()]),
  ];
  const firstMinute = minuteOf(now) - (MINUTES - 1) * MINUTE_MS;
  const hour = activity.minutes.filter(({ startedAt }) => startedAt >= firstMinute);
  return {
    version: VERSION,
    now: dateOf(now),
    startedAt: dateOf(activity.startedAt),
    draining,
    replica: cluster.shared ? { host: hostname(), id: cluster.id } : undefined,
    showsPayloads: settings.audit.payloads,
    clientSessions,
    servers: servers.map((route) => serverView(route, focus)),
    merged,
    minutes: Array.from({ length: MINUTES }, (_, at) =>
      minuteView(hour, firstMinute + at * MINUTE_MS, dateOf),
    ),
    latency: latencyOf(hour),
    running: oldest(open.filter((call) => stateOf(call) === "running" || stateOf(call) === "task")),
    waiting: oldest(open.filter((call) => stateOf(call) === "waiting")),
    latest: activity.recent.toSorted((a, b) => b.serial - a.serial).map(view),
  };
}

function serverView(
  { name, context: { settings, notes }, server: { connected, eras }, holdings }: Route,
  focus: Focus,
): ServerView {
  const { target } = settings;
  const { sessions, calls, parked, tasks } = holdings;
  // A process that lives shows that the server can run. A connection by HTTP shows nothing.
  const failing = target.kind === "broken" || (notes.failing && !(connected && target.kind === "command"));
  return {
    name,
    state: failing ? "failing" : connected ? "up" : "idle",
    transport: transportOf(target),
    eras,
    sessions,
    calls,
    parked,
    tasks,
    lastError: notes.lastError,
    details:
      focus.server === name
        ? { stderr: notes.stderr().map(stripVTControlCharacters), tools: toolsOn(notes.toolPages) }
        : undefined,
  };
}

/** A command line and a URL may hold secrets, so only their kind is shown. */
function transportOf(target: ServerSettings["target"]): string {
  if (target.kind === "url") return target.url.split(":", 1).join();
  return { command: "stdio", "in-process": "in-process", broken: "misconfigured" }[target.kind];
}

function toolsOn(pages: readonly Json[]): ServerDetails["tools"] {
  if (pages.length === 0) return undefined;
  const tools = pages.flatMap((page) => elementsOf(page) ?? []).slice(0, MAX_TOOLS);
  return tools.map((json) => {
    const tool = Fields.parse(json);
    return { name: shortened(tool?.string("name")), description: shortened(tool?.string("description")) };
  });
}

function shortened(text = ""): string {
  return text.length > MAX_TEXT_LENGTH ? `${text.slice(0, MAX_TEXT_LENGTH)}…` : text;
}

function minuteView(hour: readonly Minute[], start: number, dateOf: DateOf): MinuteView {
  const minute = hour.find(({ startedAt }) => startedAt === start);
  const { modern = 0, legacy = 0, errors = 0 } = minute ?? {};
  return { at: dateOf(start), modern, legacy, errors, ...latencyOf(minute ? [minute] : []) };
}

function latencyOf(minutes: readonly Minute[]): Latency {
  let total = 0;
  const upTo = Array.from(minutes[0]?.durations ?? [], (_, step) => {
    for (const { durations } of minutes) total += durations[step] ?? 0;
    return total;
  });
  const quantile = (share: number) =>
    total === 0 ? null : Number(durationOf(upTo.findIndex((count) => count >= share * total)).toPrecision(2));
  return { p50: quantile(0.5), p95: quantile(0.95) };
}

function stateOf({ state, questions }: CallSummary): string {
  if (state.kind === "over") return state.outcome;
  if (questions.some(({ action }) => !action)) return "waiting";
  // Its answers have come, or its server only wants to be called again.
  return state.kind === "waiting" ? "running" : state.kind;
}

function callView(call: CallSummary, id: string, focus: Focus, at: DateOf): CallView {
  const { caller, method, name, era, state, rounds, questions } = call;
  const atIfAny = (time: number | undefined) => (time === undefined ? undefined : at(time));
  return {
    id,
    caller,
    server: serverOf(call),
    method,
    name,
    era,
    state: stateOf(call),
    cause: state.kind === "over" ? state.cause : undefined,
    startedAt: at(rounds[0]?.startedAt ?? 0),
    endedAt: state.kind === "over" ? atIfAny(rounds.at(-1)?.endedAt) : undefined,
    rounds: rounds.map(({ method, startedAt, endedAt, outcome }) => ({
      method,
      startedAt: at(startedAt),
      endedAt: atIfAny(endedAt),
      outcome,
    })),
    questions: questions.map(({ kind, askedAt, answeredAt, action, message }) => ({
      kind,
      askedAt: at(askedAt),
      answeredAt: atIfAny(answeredAt),
      action,
      message: message && shortened(message),
    })),
    payloads: focus.call === id ? call.payloads : undefined,
  };
}
