import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, readdir } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { tryLockFile } from "../../../src/auth/oauth/storage/file-lock.ts";
import { emptyState } from "./rig.ts";

async function emptyFolder(t) {
  const folder = await emptyState(t);
  await mkdir(folder, { recursive: true });
  return { folder, path: join(folder, "a.json") };
}

test("contenders hold the lock one at a time, and leave nothing behind", async (t) => {
  const { folder, path } = await emptyFolder(t);
  let holders = 0;
  async function contend(index) {
    let unlock = await tryLockFile(path);
    while (!unlock) unlock = await sleep(index * 7).then(() => tryLockFile(path));
    assert.equal(++holders, 1);
    await sleep(5);
    holders--;
    await unlock();
  }
  await Promise.all([1, 2, 3, 4, 5, 6].map(contend));
  assert.deepEqual(await readdir(folder), []);
});

test("a killed holder loses the lock after ten seconds", async (t) => {
  const { folder, path } = await emptyFolder(t);
  const module = JSON.stringify(import.meta.resolve("../../../src/auth/oauth/storage/file-lock.ts"));
  const script = `await (await import(${module})).tryLockFile(process.argv[1]); console.log(); process.stdin.resume()`;
  const holder = spawn(process.execPath, ["--import=tsx", "--input-type=module", "-e", script, path]);
  t.after(() => holder.kill());
  await once(holder.stdout, "data");
  assert.equal(await tryLockFile(path), undefined);

  holder.kill("SIGKILL");
  await once(holder, "exit");
  t.mock.timers.enable({ apis: ["Date"], now: Date.now() + 10_100 });
  await (await tryLockFile(path))();
  assert.deepEqual(await readdir(folder), []);
});
