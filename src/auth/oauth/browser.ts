import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import spawn from "cross-spawn";
import open from "open";
import { splitWords } from "../../config/words.ts";

/** Opens a page in `$BROWSER`, or else the default one. It settles when the opener exits, which may be never. */
export async function openBrowser(url: URL): Promise<void> {
  const browser = process.env.BROWSER?.trim();
  const opener = browser ? run(browser, url) : await open(url.href);
  const [code] = opener.exitCode === null ? await once(opener, "exit") : [opener.exitCode];
  if (code !== 0) throw new Error(`the browser could not be opened (exit code ${code})`);
}

/** `open` would take `$BROWSER` for the name of an application, but it is a path or a command line. */
function run(browser: string, url: URL): ChildProcess {
  const [command = "", ...words] = (existsSync(browser) ? undefined : splitWords(browser)) ?? [browser];
  if (!words.some((word) => word.includes("%s"))) words.push("%s");
  const args = words.map((word) => word.replaceAll("%s", () => url.href));
  // Its output must stay off stdout, which may be the protocol, and the browser outlives the bridge.
  const child = spawn(command, args, { stdio: "ignore", detached: true });
  child.unref();
  return child;
}
