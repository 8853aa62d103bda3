/** A fault in the configuration. Its message says where it is and how to fix it, and holds no value. */
export class ConfigError extends Error {}

export type Path = readonly (string | number)[];

/** Makes the error for a key. The problem continues a sentence whose subject is that key. */
export type Blame = (path: Path, problem: string) => ConfigError;

const PLAIN_KEY = /^[\w$-]+$/;

/** Blames the keys of a file, as in `file.json: mcpServers["my files"].args[0] must be a string`. */
export function blameFile(file: string, parent: Path = []): Blame {
  return (path, problem) => {
    const steps = [...parent, ...path].map((key) =>
      typeof key === "string" && PLAIN_KEY.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`,
    );
    return new ConfigError(`${file}: ${steps.join("").replace(/^\./, "")} ${problem}`);
  };
}
