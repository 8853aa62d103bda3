// Holds the import rule: a folder in src/ imports only from the layers before its own.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, sep } from "node:path";

const LAYERS = [
  ["protocol"],
  ["config", "telemetry"],
  ["transport"],
  ["cluster"],
  ["auth"],
  ["upstream"],
  ["routing"],
  ["downstream"],
  ["cli"],
];

const folderOf = (path: string) => relative("src", path).split(sep)[0] ?? "";
const layerOf = (folder: string) => LAYERS.findIndex((layer) => layer.includes(folder));

const faults: string[] = [];
for (const entry of readdirSync("src", { recursive: true, encoding: "utf8" })) {
  if (!entry.endsWith(".ts")) continue;
  const file = join("src", entry);
  const own = folderOf(file);
  if (layerOf(own) < 0) faults.push(`${file} is in no layer`);
  for (const [, target = ""] of readFileSync(file, "utf8").matchAll(/(?:from |import ?\(?)"(\.[^"]+)"/g)) {
    const other = folderOf(join(dirname(file), target));
    if (other !== own && layerOf(other) >= layerOf(own)) faults.push(`${file} must not import ${target}`);
  }
}

for (const fault of faults) console.error(fault);
process.exitCode = faults.length === 0 ? 0 : 1;
