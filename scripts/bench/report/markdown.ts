import { FIGURES, type Group, type Row } from "../row.ts";
import { ALL_FIGURES, type Entry, figureOf, judge, type Verdict } from "./results.ts";

export function formatNumber(value: number | undefined): string {
  if (value === undefined) return "";
  const precision = Math.abs(value) < 1000 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 };
  return value.toLocaleString("en", precision);
}

function table(headings: readonly string[], lines: readonly (readonly string[])[]): string {
  const widths = headings.map((_, column) =>
    Math.max(...[headings, ...lines].map((line) => line[column]?.length ?? 0)),
  );
  const all = [headings, widths.map((width) => "-".repeat(width)), ...lines];
  return all
    .map((line) => `| ${widths.map((width, column) => (line[column] ?? "").padEnd(width)).join(" | ")} |`)
    .join("\n");
}

function figuresTable(rows: readonly Row[], entries: readonly Entry[]): string {
  const columns = ALL_FIGURES.filter((figure) =>
    entries.some((entry) => figureOf(entry, figure) !== undefined),
  );
  const lines = rows.flatMap(({ name, about }) => {
    const ran = entries.filter(({ row, outcome }) => row === name && outcome.kind !== "left out");
    const bridgeRate = figureOf(
      ran.find(({ role }) => role === "bridge"),
      "rate",
    );
    return ran.map((entry, index) => {
      const rate = entry.role === "bridge" ? undefined : figureOf(entry, "rate");
      return [
        index === 0 ? `\`${name}\`: ${about}` : "",
        entry.outcome.kind === "failed" ? `${entry.contender} (failed)` : entry.contender,
        ...columns.map((figure) => formatNumber(figureOf(entry, figure))),
        bridgeRate && rate ? `${formatNumber(bridgeRate / rate)}x` : "",
      ];
    });
  });
  const compared = lines.some((line) => line.at(-1));
  return table(
    ["Row", "Through", ...columns.map((figure) => FIGURES[figure]), ...(compared ? ["Bridge's rate"] : [])],
    lines,
  );
}

function targetsTable(verdicts: readonly Verdict[]): string {
  const lines = verdicts.map(({ row, figure, against, measured, bound, value, beyond, verdict }) => {
    const amount = (number?: number) =>
      formatNumber(number) + (against && number !== undefined ? (beyond ? " more" : "x") : "");
    return [
      `\`${row}\``,
      FIGURES[figure],
      against ?? "",
      amount(measured),
      `${bound} ${amount(value)}`,
      verdict,
    ];
  });
  return table(["Row", "Figure", "Against", "Measured", "Target", "Verdict"], lines);
}

export function formatGroup({ title, rows }: Group, all: readonly Entry[]): string {
  const entries = all.filter((entry) => rows.some(({ name }) => name === entry.row));
  const verdicts = rows.flatMap((row) => judge(row, all));
  const notes = entries.flatMap(({ row, contender, outcome }) =>
    outcome.kind === "measured"
      ? []
      : `- \`${row}\`, ${contender} ${outcome.kind}: ${outcome.reason.split("\n")[0]}`,
  );
  const parts = [
    `## ${title}`,
    figuresTable(rows, entries),
    notes.join("\n"),
    verdicts.length > 0 && targetsTable(verdicts),
  ];
  return `${parts.filter(Boolean).join("\n\n")}\n`;
}
