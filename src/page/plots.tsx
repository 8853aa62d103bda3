/** The last hour, minute by minute. */
import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import type { MinuteView, Overview } from "../telemetry/activity/overview.ts";
import { count, duration, percent, plural, timeOfDay } from "./format.ts";

const HEIGHT = 96;
const MINUTE_MS = 60_000;

/** A minute under the pointer, or the whole hour. */
type Period = Omit<MinuteView, "at">;

interface Series {
  /** The name of a variable in the style sheet. */
  readonly colour: string;
  value(minute: MinuteView): number | null;
}

interface Chart {
  readonly title: string;
  readonly shape: "bars" | "lines";
  /** Later ones are drawn over earlier ones. */
  readonly series: readonly Series[];
  /** The top of the axis, if that is fixed. */
  readonly top?: number;
  tick(value: number): string;
  /** The large figure, and the words beside it. */
  describe(period: Period): [figure: string, note: string];
}

const requestsIn = ({ modern, legacy }: Period) => modern + legacy;
const compact = (value: number) => value.toLocaleString("en", { notation: "compact" });

const CHARTS: readonly Chart[] = [
  {
    title: "Requests",
    shape: "bars",
    series: [{ colour: "--busy", value: requestsIn }],
    tick: compact,
    describe: (period) => [count(requestsIn(period)), ""],
  },
  {
    title: "Errors",
    shape: "bars",
    series: [{ colour: "--bad", value: ({ errors }) => errors }],
    tick: compact,
    describe: ({ errors }) => [count(errors), "refusals included"],
  },
  {
    title: "Latency",
    shape: "lines",
    series: [
      { colour: "--second", value: ({ p95 }) => p95 },
      { colour: "--busy", value: ({ p50 }) => p50 },
    ],
    tick: duration,
    describe: ({ p50, p95 }) =>
      p50 === null || p95 === null ? ["–", ""] : [duration(p50), `median, p95 ${duration(p95)}`],
  },
  {
    title: "Client eras",
    shape: "bars",
    series: [
      { colour: "--second", value: (minute) => (requestsIn(minute) > 0 ? 100 : null) },
      {
        colour: "--busy",
        value: (minute) => (minute.modern > 0 ? (100 * minute.modern) / requestsIn(minute) : null),
      },
    ],
    top: 100,
    tick: (value) => `${value}%`,
    describe(period) {
      const all = requestsIn(period);
      return all === 0
        ? ["–", ""]
        : [percent(period.modern, all), `modern, ${percent(period.legacy, all)} legacy`];
    },
  },
];

export function Plots({ overview }: { overview: Overview }) {
  const { minutes, latency } = overview;
  const sum = (key: "modern" | "legacy" | "errors") =>
    minutes.reduce((total, minute) => total + minute[key], 0);
  const hour = { modern: sum("modern"), legacy: sum("legacy"), errors: sum("errors"), ...latency };
  return (
    <div>
      <div class="plots">
        {CHARTS.map((chart) => (
          <Plot key={chart.title} chart={chart} minutes={minutes} hour={hour} />
        ))}
      </div>
      <p class="muted verdict">{verdictOn(overview, hour)}</p>
    </div>
  );
}

/** Whether the bridge still has anything to translate. */
function verdictOn({ servers }: Overview, hour: Period): string {
  const used = (["modern", "legacy"] as const).filter((era) => hour[era] > 0);
  if (used.length === 0) return "The plots fill as requests come in, and cover the last hour.";
  const clients = `Clients of ${used.length > 1 ? "both eras" : `the ${used[0]} era alone`} called in the last hour`;
  const lacking = servers.filter(({ eras }) => !used.every((era) => eras.includes(era))).length;
  return lacking === 0
    ? `${clients}, and every server speaks their era: nothing needs translating.`
    : `${clients}. They may still need translation for ${plural(lacking, "server")}.`;
}

function Plot({ chart, minutes, hour }: { chart: Chart; minutes: readonly MinuteView[]; hour: Period }) {
  const frame = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const [pointed, setPointed] = useState<number | null>(null);

  useEffect(() => {
    const element = frame.current;
    if (!element) return undefined;
    const made = new uPlot(optionsFor(chart, element.clientWidth, setPointed), undefined, element);
    const resizes = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizes.observe(element);
    plot.current = made;
    return () => {
      resizes.disconnect();
      made.destroy();
    };
  }, [chart]);

  useEffect(() => {
    plot.current?.setData([
      minutes.map(({ at }) => at),
      ...chart.series.map(({ value }) => minutes.map(value)),
    ]);
  }, [chart, minutes]);

  const minute = pointed === null ? undefined : minutes[pointed];
  const [figure, note] = chart.describe(minute ?? hour);
  return (
    <section class="card plot" aria-label={chart.title}>
      <h2>
        {chart.title}{" "}
        <span class="muted">{minute ? `at ${timeOfDay(minute.at).slice(0, 5)}` : "last hour"}</span>
      </h2>
      <p>
        <span class="figure">{figure}</span> <span class="muted">{note}</span>
      </p>
      <div ref={frame} aria-hidden="true" />
    </section>
  );
}

function optionsFor(
  { shape, series, top, tick }: Chart,
  width: number,
  onPoint: (index: number | null) => void,
): uPlot.Options {
  // Read at each drawing, so that the plots follow a change between light and dark.
  const colourOf = (name: string) => () => getComputedStyle(document.body).getPropertyValue(name);
  const axis = {
    stroke: colourOf("--muted"),
    font: "10px system-ui, sans-serif",
    ticks: { show: false },
    gap: 4,
  };
  const bars = uPlot.paths.bars?.({ size: [1] });
  return {
    width,
    height: HEIGHT,
    ms: 1,
    padding: [8, 0, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, setScale: false }, points: { show: false } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? null)] },
    scales: {
      x: { range: (_plot, min, max) => [min - MINUTE_MS / 2, max + MINUTE_MS / 2] },
      y: { range: (_plot, _min, max) => [0, top ?? ceilingOf(max)] },
    },
    axes: [
      {
        ...axis,
        size: 18,
        splits: (plot, _axis, min, max) => roundTimes(min, max, plot.width),
        grid: { show: false },
        values: (_plot, times) => times.map((time) => timeOfDay(time).slice(0, 5)),
      },
      {
        ...axis,
        size: shape === "lines" ? 46 : 34,
        grid: { stroke: colourOf("--line"), width: 1 },
        splits: (_plot, _axis, _min, max) => [0, max / 2, max],
        values: (_plot, values) => values.map((value) => (value === 0 ? "0" : tick(value))),
      },
    ],
    series: [
      {},
      ...series.map(({ colour }): uPlot.Series => {
        const paint = colourOf(colour);
        return shape === "bars"
          ? { fill: paint, width: 0, paths: bars, points: { show: false } }
          : {
              stroke: paint,
              width: 1.5,
              points: { show: false, filter: lonePoints, size: 4, width: 0, fill: paint },
            };
      }),
    ],
  };
}

/** The quarters of the hour, or its halves in a narrow plot, less those whose label an edge would cut. */
function roundTimes(from: number, to: number, width: number): number[] {
  const step = (width < 240 ? 30 : 15) * MINUTE_MS;
  const first = Math.ceil(from / step) * step;
  return [0, 1, 2, 3]
    .map((index) => first + index * step)
    .filter((time) => time < to - (to - from) * (30 / width));
}

/** The points that have no neighbour to draw a line to. */
function lonePoints({ data }: uPlot, series: number): number[] {
  const values = Array.from<number | null | undefined>(data[series] ?? []);
  const has = (index: number) => typeof values[index] === "number";
  return values.flatMap((_, index) => (has(index) && !has(index - 1) && !has(index + 1) ? [index] : []));
}

/** A round number, with a whole half, that is at least `max`. */
function ceilingOf(max: number | null): number {
  if (!max || max <= 2) return 2;
  const unit = 10 ** Math.floor(Math.log10(max));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= max) ?? 10);
}
