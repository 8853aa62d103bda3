// Runs every test file, or those whose path contains an argument. Node 20's runner takes no globs.
// With --quick it leaves out the end-to-end tests, and those that may download a program.
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const quick = process.argv.includes("--quick");
const filters = process.argv.slice(2).filter((word) => word !== "--quick");

/** The file, and all of test/ that it imports. */
function withImports(file: string): Set<string> {
  const files = new Set([file]);
  for (const importer of files) {
    for (const [, path] of readFileSync(importer, "utf8").matchAll(
      /^(?:import |\} from ).*"(\.[^"]+)";$/gm,
    )) {
      const imported = join(dirname(importer), path);
      if (imported.startsWith("test")) files.add(imported);
    }
  }
  return files;
}

function isQuick(file: string): boolean {
  return (
    !/^test.(?:e2e|conformance)/.test(file) && !withImports(file).has(join("test", "support", "provision.ts"))
  );
}

const files = readdirSync("test", { recursive: true, encoding: "utf8" })
  .map((file) => join("test", file))
  .filter((file) => file.endsWith(".test.ts") && (!quick || isQuick(file)))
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
