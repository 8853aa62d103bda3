import { once } from "node:events";
import { existsSync } from "node:fs";
import spawn from "cross-spawn";
import { splitWords } from "../../config/words.ts";

const OPENERS: Partial<Record<NodeJS.Platform, string[]>> = {
  darwin: ["open"],
  win32: ["rundll32", "url.dll,FileProtocolHandler"],
};

/** Opens a page, with no shell. It settles when the opener exits, which a browser may never do. */
export async function openBrowser(url: URL): Promise<void> {
  const [command = "", ...words] = opener();
  const args = words.some((word) => word.includes("%s"))
    ? words.map((word) => word.split("%s").join(url.href))
    : [...words, url.href];
  // Its output must stay off stdout, which may be the protocol, and the browser outlives the bridge.
  const child = spawn(command, args, { stdio: "ignore", detached: true });
  child.unref();
  const [code, signal] = await once(child, "exit");
  if (code !== 0) throw new Error(`${command} exited with ${code ?? signal}`);
}

function opener(): string[] {
  const browser = process.env.BROWSER?.trim();
  if (!browser) return OPENERS[process.platform] ?? ["xdg-open"];
  return (existsSync(browser) ? undefined : splitWords(browser)) ?? [browser];
}
