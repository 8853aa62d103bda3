// Builds release 0.1.0 from the repository's own history, under .cache/.
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, realpath, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const run = promisify(execFile);
const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const COMMIT = "63cbcf0";

/** The path of its program. It uses the repository's packages, which it finds in a parent folder. */
export async function firstRelease(): Promise<string> {
  await mkdir(join(ROOT, ".cache"), { recursive: true });
  const home = join(await realpath(join(ROOT, ".cache")), `release-${COMMIT}`);
  const main = join(home, "dist", "cli", "main.js");
  if (existsSync(main)) return main;

  // Each process builds in a folder of its own, and the first to move that into place wins.
  const draft = await mkdtemp(`${home}-`);
  try {
    const archive = join(draft, "source.tar");
    await run("git", ["archive", "-o", archive, COMMIT, "src", "package.json", "tsconfig.json"], {
      cwd: ROOT,
    }).catch((cause) => {
      throw new Error(`Commit ${COMMIT} is missing. In a shallow clone, run git fetch --unshallow`, {
        cause,
      });
    });
    await run("tar", ["-xf", archive], { cwd: draft });
    await run(join(ROOT, "node_modules", ".bin", "tsc"), ["--noCheck", "-p", draft]);
    await rename(draft, home).catch((error) => existsSync(main) || Promise.reject(error));
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
  return main;
}
