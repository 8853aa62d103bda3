// The Markdown tables, and the differences that are understood. Any other difference is a failure.
import type { Difference, Findings } from "./compare.ts";
import { CONDA_VERSIONS, NPM_VERSIONS } from "./install.ts";

interface Explanation {
  fits(difference: Difference): boolean;
  why: string;
}

const EXPLANATIONS: Explanation[] = [
  {
    fits: ({ column, path, direct, bridged }) =>
      column === "lists" &&
      path.endsWith("/error") &&
      String(direct).startsWith("-32601") &&
      /^CLIENT_HTTP_NOT_IMPLEMENTED.*"code":-32601/.test(String(bridged)),
    why: "The server has no `resources/templates/list`. Its -32601 reaches a modern client with HTTP 404, as that revision demands.",
  },
  {
    fits: ({ column, run, path, direct, bridged }) =>
      column === "calls" &&
      run === "modern client" &&
      path === "0/error" &&
      String(direct).startsWith("-32601") &&
      bridged === String(direct).replace("-32601", "-32602"),
    why: "The server refuses an unknown tool with -32601, which to a modern client means that there is no `tools/call`. That client gets -32602.",
  },
];

const explanationOf = (difference: Difference) => EXPLANATIONS.find(({ fits }) => fits(difference));

export const unexplained = ({ differences }: Findings) => differences.filter((one) => !explanationOf(one));

export interface Table {
  subject: string;
  columns: string[];
  /** A row without findings is one whose trial broke off. */
  rows: [name: string, findings?: Findings][];
}

export function markdown(tables: Table[]): string {
  const notes: Explanation[] = [];

  function cell(column: string, findings?: Findings): string {
    if (!findings) return "✗";
    if (!findings.compared.includes(column)) return findings.facts[column] ?? "";
    const marks = findings.differences
      .filter((difference) => difference.column === column)
      .map(explanationOf)
      .map((note) => {
        if (note && !notes.includes(note)) notes.push(note);
        return note ? `note ${notes.indexOf(note) + 1}` : "✗";
      });
    return [...new Set(marks)].join(", ") || "✓";
  }

  const line = (cells: string[]) => `| ${cells.join(" | ")} |`;
  const blocks = tables.map(({ subject, columns, rows }) => [
    line([subject, ...columns].map((word) => word[0].toUpperCase() + word.slice(1))),
    `|${"---|".repeat(columns.length + 1)}`,
    ...rows.map(([name, findings]) =>
      line([withVersion(name), ...columns.map((key) => cell(key, findings))]),
    ),
  ]);
  if (notes.length > 0) blocks.push(notes.map(({ why }, index) => `${index + 1}. ${why}`));
  return blocks.map((lines) => lines.join("\n")).join("\n\n");
}

function withVersion(name: string): string {
  return name.replace(/^\S+(?= \(|$)/, (word) => `\`${word}\` ${NPM_VERSIONS[word] ?? CONDA_VERSIONS[word]}`);
}
