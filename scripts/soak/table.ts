/** A Markdown table. */
export function table(head: string[], rows: unknown[][]): string {
  return [head, head.map(() => "---"), ...rows].map((row) => `| ${row.join(" | ")} |`).join("\n");
}
