/** A fault in the configuration. Its message says where it is and how to fix it, and holds no value. */
export class ConfigError extends Error {
  override readonly name = "ConfigError";
}

/** A fault that makes one server's entry unusable, and spares the other servers. */
export class BrokenEntry extends ConfigError {}

export type KeyPath = readonly (string | number)[];

/** Makes the error for a key. The problem continues a sentence whose subject is that key. */
export type Blame = (path: KeyPath, problem: string) => ConfigError;

/** Notes something about a key that stops nothing. The remark is worded like a problem. */
export type Warn = (path: KeyPath, remark: string) => void;

const PLAIN_KEY = /^[\w$-]+$/;

/** A sentence about a key, as in `file.json: mcpServers["my files"].args[0] must be a string`. */
export function describe(file: string, path: KeyPath, problem: string): string {
  const steps = path.map((key) =>
    typeof key === "string" && PLAIN_KEY.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`,
  );
  return `${file}: ${steps.join("").replace(/^\./, "")} ${problem}`;
}

/** Blames the keys of a file. */
export function blameFile(file: string, parent: KeyPath = []): Blame {
  return (path, problem) => new ConfigError(describe(file, [...parent, ...path], problem));
}
