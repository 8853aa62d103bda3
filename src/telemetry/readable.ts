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

/** JSON allows these raw, but a terminal obeys them, or a reader takes them for the end of a line. */
const UNSAFE_IN_JSON = /[\x7f-\x9f\u2028\u2029]/g;

/** The same for JSON, which keeps its value. */
export function printableJson(json: string): string {
  return json.replace(UNSAFE_IN_JSON, (unsafe) => `\\u${unsafe.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
