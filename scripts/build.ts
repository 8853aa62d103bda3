// Builds dist/: the library with its types, the page, and the command.

import { execSync } from "node:child_process";
import { copyFileSync, rmSync } from "node:fs";
import { build } from "esbuild";

rmSync("dist", { recursive: true, force: true });
execSync("tsc && tsc -p src/page", { stdio: "inherit" });
for (const file of ["style.css", "icon.svg"]) copyFileSync(`src/page/${file}`, `dist/page/${file}`);

// Each file that Node loads costs about half a millisecond of the start, so the command gets its own copy of the code
// in a few files. What src imports on demand stays apart, and libraries stay in node_modules.
rmSync("dist/cli", { recursive: true });
await build({
  entryPoints: { "cli/main": "src/cli/main.ts" },
  chunkNames: "cli/[name]-[hash]",
  outdir: "dist",
  bundle: true,
  splitting: true,
  packages: "external",
  format: "esm",
  platform: "node",
  target: "node20",
});
