// The "fs" that the suite sees. Its scenarios and checks run unchanged.
import fs from "node:fs";

export * from "node:fs";

/** The suite imports this, which Node 20 lacks, but running scenarios never calls it. */
export function globSync() {
  throw new Error("fs.globSync needs Node 22");
}

/** The suite runs one scenario, or all in a requirements file. So that file stands for any selection. */
export function readFileSync(path, options) {
  return /requirements.[\d-]+\.yaml$/.test(path) ? process.env.SELECTION : fs.readFileSync(path, options);
}
