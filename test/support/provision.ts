// Finds a program, or installs conda-forge's or Debian's build of it under .cache/.
import { execFile } from "node:child_process";
import { accessSync, constants, existsSync } from "node:fs";
import { mkdir, mkdtemp, readdir, rm, symlink, writeFile } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const run = promisify(execFile);
const CACHE = fileURLToPath(new URL("../../.cache/programs", import.meta.url));

export interface Packages {
  /** The Debian package that holds the program, or several if it is a link into another. */
  readonly debian?: string | readonly string[];
  /** The conda-forge package that holds it. */
  readonly conda?: string;
}

/** The path of a program that is ready to run. */
export async function provision(program: string, { debian, conda }: Packages): Promise<string> {
  const link = join(CACHE, program);
  const found = onPath(program) ?? (existsSync(link) ? link : undefined);
  if (found) return found;

  const installers = [];
  if (conda && onPath("micromamba")) installers.push((home: string) => fromConda(program, conda, home));
  if (debian && onPath("apt-get"))
    installers.push((home: string) => fromDebian(program, [debian].flat(), home));

  await mkdir(CACHE, { recursive: true });
  const failures = [];
  for (const install of installers) {
    // Each process installs into a folder of its own, and the first to make the link wins.
    const home = await mkdtemp(`${link}-`);
    try {
      await symlink(await install(home), link);
      return link;
    } catch (error) {
      await rm(home, { recursive: true, force: true });
      if (existsSync(link)) return link;
      failures.push(error);
    }
  }
  throw new AggregateError(
    failures,
    `${program} is not on PATH, and micromamba or apt-get did not supply it`,
  );
}

function onPath(program: string): string | undefined {
  const candidates = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, program));
  return candidates.find((path) => {
    try {
      accessSync(path, constants.X_OK);
      return true;
    } catch {
      return false;
    }
  });
}

async function fromConda(program: string, name: string, home: string): Promise<string> {
  const prefix = join(home, "env");
  // A package cache of its own, since two installers that share one can corrupt it.
  const env = { ...process.env, CONDA_PKGS_DIRS: join(home, "packages") };
  await run("micromamba", ["create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", name], {
    env,
  });
  await rm(env.CONDA_PKGS_DIRS, { recursive: true, force: true });
  return join(prefix, "bin", program);
}

/** Unpacks the package and what it needs, which takes no root and changes nothing on the machine. */
async function fromDebian(program: string, names: string[], home: string): Promise<string> {
  const [lists, archives, root] = ["lists", "archives", "root"].map((folder) => join(home, folder));
  for (const folder of [lists, archives]) await mkdir(join(folder, "partial"), { recursive: true });
  const options = [`Dir::State::Lists=${lists}`, `Dir::Cache::Archives=${archives}`, "Debug::NoLocking=1"];
  const apt = (...args: string[]) =>
    run("apt-get", [...options.flatMap((option) => ["-o", option]), "-qy", ...args], { cwd: archives });
  await apt("update");
  await apt("install", "--download-only", "--reinstall", "--no-install-recommends", ...names);
  for (const file of await readdir(archives)) {
    if (file.endsWith(".deb")) await run("dpkg", ["-x", join(archives, file), root]);
  }
  for (const folder of [lists, archives]) await rm(folder, { recursive: true });

  const launcher = join(home, program);
  const script = [
    "#!/bin/sh",
    'root="$(dirname "$(readlink -f "$0")")/root"',
    'for libraries in "$root"/usr/lib/*-linux-* "$root"/lib/*-linux-* "$root"/usr/lib; do',
    '  export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"',
    "done",
    `exec "$root/usr/${existsSync(join(root, "usr/sbin", program)) ? "sbin" : "bin"}/${program}" "$@"`,
  ];
  await writeFile(launcher, `${script.join("\n")}\n`, { mode: 0o755 });
  return launcher;
}
