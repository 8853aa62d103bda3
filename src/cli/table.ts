import { printable } from "../telemetry/readable.ts";

/** Rows in aligned columns, for a terminal. A cell may hold a peer's text. */
export function table(rows: readonly (readonly string[])[], indent = ""): string {
  const cells = rows.map((row) => row.map(printable));
  const widths = cells[0]?.map((_, column) => Math.max(...cells.map((row) => row[column]?.length ?? 0)));
  const line = (row: string[]) => row.map((cell, column) => cell.padEnd(widths?.[column] ?? 0)).join("  ");
  return cells.map((row) => indent + line(row).trimEnd()).join("\n");
}
