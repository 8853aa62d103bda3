import assert from "node:assert/strict";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { openBrowser } from "../../../src/auth/oauth/browser.ts";
import { emptyState } from "./rig.ts";

test("$BROWSER is a path or a command line, and gets the URL as one argument that no shell has read", async (t) => {
  const folder = await emptyState(t);
  await mkdir(folder, { recursive: true });
  const program = join(folder, "my browser");
  await writeFile(program, '#!/bin/sh\nprintf "%s\\n" "$@" > "$0.args"\n', { mode: 0o755 });
  const url = new URL("http://127.0.0.1/authorize?a=$(id)&b=$&;c=%s");
  for (const [browser, args] of [
    [program, [url.href]],
    [`"${program}" --new-tab`, ["--new-tab", url.href]],
    [`"${program}" --url=%s --last`, [`--url=${url.href}`, "--last"]],
  ]) {
    process.env.BROWSER = browser;
    // The opener does not keep a process alive.
    const alive = setInterval(() => {}, 1000);
    await openBrowser(url).finally(() => clearInterval(alive));
    assert.deepEqual((await readFile(`${program}.args`, "utf8")).trimEnd().split("\n"), args);
  }
});
