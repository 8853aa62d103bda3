// What the rows are written with.
import type { Figure, Target } from "../row.ts";

export const rateOf = (of: Target["of"], value: number): Target => ({
  figure: "rate",
  of,
  bound: "at least",
  value,
});

export const atMost = (figure: Figure, value: number, of?: Target["of"]): Target => ({
  figure,
  of,
  bound: "at most",
  value,
});

/** The figure may exceed that of a direct connection by this much. The row needs `direct`. */
export const overDirect = (figure: Figure, value: number): Target => ({
  ...atMost(figure, value, "direct"),
  beyond: true,
});

/** Ten times the work of another row takes ten times its time and memory at most. */
export const tenfold = (row: string): Target[] => [atMost("p50", 10, { row }), atMost("peak", 10, { row })];

/** For every path that a peer has, and that has no target of its own. */
export const THREE_TIMES = rateOf("best peer", 3);

export const FORWARD = { client: "modern http", server: "legacy stdio" } as const;
