const COLOURS: Readonly<Record<string, number>> = { info: 32, warn: 33, error: 31, fatal: 31 };
const GREY = 90;
const BARE_VALUE = /^[^\s"]+$/;

/** One of pino's JSON lines, for a person: `12:00:00 INFO  listening url=http://...`. */
export function readable(line: string, coloured: boolean): string {
  const { time, level, msg = "", pid, hostname, ...fields } = JSON.parse(line);
  const paint = (colour: number, text: string) => (coloured ? `\x1b[${colour}m${text}\x1b[0m` : text);
  const parts = [
    paint(GREY, new Date(time).toTimeString().slice(0, 8)),
    paint(COLOURS[level] ?? GREY, String(level).toUpperCase().padEnd(5)),
    printable(String(msg)),
  ];
  for (const [key, value] of Object.entries(fields)) {
    const text = typeof value === "string" && BARE_VALUE.test(value) ? value : JSON.stringify(value);
    parts.push(paint(GREY, `${printable(key)}=`) + printable(text));
  }
  return `${parts.join(" ")}\n`;
}

/** A peer's text must not start a line of its own, or steer the terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`);
}
