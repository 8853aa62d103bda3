/** Writes, and resolves when this and all before it has left, or when the reader has: `head` leaves early. */
export function written(stream: NodeJS.WriteStream, text: string): Promise<unknown> {
  return new Promise((resolve) => stream.on("error", resolve).write(text, resolve));
}
