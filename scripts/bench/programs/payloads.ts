// What the large calls carry. The server and the client build the same values, so replies can be checked.

export const KiB = 1024;
export const MiB = 1024 * KiB;

/** An argument is sent between these two strings, so that the server can count it without parsing it. */
export const OPENS = "~opens~";
export const CLOSES = "~closes~";

/** `size` counts rows, and for the other shapes roughly bytes of JSON. */
export interface Payload {
  readonly shape: keyof typeof SHAPES;
  readonly size: number;
}

const jsonBytes = (value: unknown) => Buffer.byteLength(JSON.stringify(value));
const times = <T>(length: number, make: (index: number) => T) =>
  Array.from({ length }, (_, index) => make(index));
const repeated = (unit: string) => (size: number) => unit.repeat(Math.floor(size / (jsonBytes(unit) - 2)));

const SHAPES = {
  text: repeated("A line of plain prose, as long as those of a web page or a log file tend to be.\n"),
  escapes: repeated('\t{"path":"C:\\dir\\f","re":"\\d\\"\u0001"}\r\n'),
  unicode: repeated("Größe, размер, 大きさ, μέγεθος, 🌍🚀. "),
  rows: (size: number) => ({
    rows: times(size, (row) => ({
      row,
      name: `Customer ${row}`,
      email: `customer${row}@example.com`,
      balance: (row * 37) / 4,
      active: row % 3 > 0,
      tags: ["retail", "europe"],
    })),
  }),
  nesting(size: number) {
    let tree: unknown = 1;
    for (let depth = 0; depth < 100; depth += 2) tree = { in: [tree] };
    return { trees: times(Math.floor(size / jsonBytes(tree)), () => tree) };
  },
  keys: (size: number) =>
    Object.fromEntries(times(Math.floor(size / 9), (key) => [`k${key.toString(36)}`, key % 10])),
};

export function build({ shape, size }: Payload): string | object {
  return SHAPES[shape](size);
}

/** What the server says of an argument of that many bytes. */
export function receipt(bytes: number): string {
  return `~${bytes} bytes~`;
}

/** The result of the `transfer` tool. */
export function transferResult(wanted: Payload | undefined, receivedBytes: number): object {
  const value = wanted && build(wanted);
  const texts = [...(typeof value === "string" ? [value] : []), receipt(receivedBytes)];
  const content = texts.map((text) => ({ type: "text", text }));
  return typeof value === "object" ? { structuredContent: value, content } : { content };
}
