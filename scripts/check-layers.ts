// Holds the rules for imports in src/: a layer imports only from the layers before it, and no files
// import each other in a circle. Imports of types count too.
import { readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";

/** Files and folders, lowest first. Those in one row do not know each other. */
const LAYERS = [
  ["protocol/errors.ts"],
  ["runtime/"],
  ["protocol/"],
  ["config/", "telemetry/"],
  ["transport/"],
  ["cluster/"],
  ["auth/"],
  ["upstream/"],
  ["adapters/"],
  ["routing/"],
  ["downstream/", "page/"],
  ["bridge.ts"],
  ["index.ts", "cli/"],
];

const placeOf = (file: string) => LAYERS.flat().find((place) => file.startsWith(place));
const layerOf = (file: string) => LAYERS.findIndex((layer) => layer.includes(placeOf(file) ?? ""));

function importsOf(file: string): string[] {
  const found = readFileSync(`src/${file}`, "utf8").matchAll(/(?:from |import ?\(?)"(\.[^"]+)"/g);
  return Array.from(found, ([, target = ""]) => posix.join(posix.dirname(file), target));
}

const files = readdirSync("src", { recursive: true, encoding: "utf8" })
  .filter((file) => /\.tsx?$/.test(file))
  .map((file) => file.replaceAll("\\", "/"));
const imports = new Map(files.map((file) => [file, importsOf(file)]));
const faults: string[] = [];

for (const [file, targets] of imports) {
  if (layerOf(file) < 0) faults.push(`src/${file} is in no layer`);
  for (const target of targets) {
    if (placeOf(target) !== placeOf(file) && layerOf(target) >= layerOf(file))
      faults.push(`src/${file} must not import src/${target}`);
  }
}

const searched = new Set<string>();
function findCircles(file: string, importers: string[]): void {
  const start = importers.indexOf(file);
  if (start >= 0) faults.push(`A circle of imports: ${[...importers.slice(start), file].join(" → ")}`);
  if (searched.has(file)) return;
  searched.add(file);
  for (const target of imports.get(file) ?? []) findCircles(target, [...importers, file]);
}
for (const file of files) findCircles(file, []);

for (const fault of faults) console.error(fault);
process.exitCode = faults.length === 0 ? 0 : 1;
