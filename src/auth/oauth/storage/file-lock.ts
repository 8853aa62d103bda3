// A lock between processes. Each contender leaves a claim file of its own, then looks for others', and
// withdraws if it sees one. Of two contenders at least one sees the other, and since no name is ever
// used twice, removing a dead holder's claim cannot remove a live one.

import { randomUUID } from "node:crypto";
import { readdir, rm, stat, utimes, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import type { Unlock } from "./store.ts";

const HEARTBEAT_MS = 1000;
/** Process ids would tell sooner, but they mean nothing between containers that share a volume. */
const DEAD_AFTER_MS = 10_000;

export async function tryLockFile(path: string): Promise<Unlock | undefined> {
  const folder = dirname(path);
  const prefix = `${basename(path)}.lock-`;
  const own = prefix + randomUUID();
  const claim = join(folder, own);

  await writeFile(claim, "", { mode: 0o600 });
  const rivals = (await readdir(folder)).filter((name) => name.startsWith(prefix) && name !== own);
  const alive = await Promise.all(rivals.map((name) => isLive(join(folder, name))));
  if (alive.includes(true)) {
    await rm(claim, { force: true });
    return undefined;
  }

  const heartbeat = setInterval(() => utimes(claim, new Date(), new Date()).catch(() => {}), HEARTBEAT_MS);
  heartbeat.unref();
  return () => {
    clearInterval(heartbeat);
    return rm(claim, { force: true });
  };
}

/** Removes the claim if its holder is dead. */
async function isLive(claim: string): Promise<boolean> {
  const stats = await stat(claim).catch(() => undefined);
  if (stats && Math.abs(Date.now() - stats.mtimeMs) < DEAD_AFTER_MS) return true;
  await rm(claim, { force: true });
  return false;
}
