// Runs every test file, or those whose path contains an argument. Node 20's runner takes no globs.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";

const filters = process.argv.slice(2);
const files = readdirSync("test", { recursive: true, encoding: "utf8" })
  .map((file) => join("test", file))
  .filter((file) => file.endsWith(".test.ts"))
  .filter((file) => filters.length === 0 || filters.some((filter) => file.includes(filter)))
  .sort();

if (files.length === 0) throw new Error(`No test file matches ${filters.join(" or ")}`);

const flags = [
  "--import=tsx",
  "--import=./test/support/state-directory.ts",
  "--test",
  "--test-reporter=spec",
  "--test-concurrency=2",
];
process.exitCode = spawnSync(process.execPath, [...flags, ...files], { stdio: "inherit" }).status ?? 1;
