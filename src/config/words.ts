import { split } from "shlex";

const QUOTED_OR_BACKSLASH = /'[^']*'|"(?:\\"(?!\s|$)|[^"])*"|\\[\s"']|\\/g;

/**
 * The words of a command line, or undefined if a quote is not closed. A backslash escapes only white
 * space or a quote: any other is part of a Windows path, and shlex would eat it.
 */
export function splitWords(line: string): string[] | undefined {
  const keep = (part: string) =>
    part === "\\" || part.startsWith('"') ? part.replace(/\\(?!".)/gs, "\\\\") : part;
  try {
    return split(line.replace(QUOTED_OR_BACKSLASH, keep));
  } catch {
    return undefined;
  }
}
