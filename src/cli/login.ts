import { createInterface, type Interface } from "node:readline";
import { openBrowser } from "../auth/oauth/browser.ts";
import type { Callback } from "../auth/oauth/callback.ts";
import { type LoginOutcome, logInTo } from "../auth/oauth/login.ts";
import type { Settings } from "../config/settings.ts";
import { targetFor } from "../config/target.ts";
import { LOCAL_CALLER } from "../protocol/call.ts";
import { BridgeError } from "../protocol/errors.ts";
import { vaultOptionsFor } from "../routing/login/route-login.ts";
import type { Services } from "../routing/services.ts";
import { print, say } from "./output.ts";

const OUTCOMES: Readonly<Record<LoginOutcome, string>> = {
  "logged-in": "logged in",
  "still-valid": "already logged in",
  "client-credentials": "the client credentials work, so no login is needed",
  "own-header": "has an Authorization header of its own, so no login is needed",
  open: "needs no login",
};

/** Logs in to each remote server that wants it, and returns the exit code. */
export async function login(servers: Settings["servers"], services: Services): Promise<number> {
  const terminal = new Terminal();
  let remote = 0;
  let failed = 0;
  for (const [name, server] of servers) {
    if (server.target.kind === "broken") {
      await print(`${name}: is left out, since its entry is broken: ${server.target.problem}`);
      continue;
    }
    const target = targetFor(server.target, LOCAL_CALLER);
    if (target.kind !== "url") continue;
    remote++;
    if (target.callerIdentity) {
      await print(`${name}: each caller reaches it as itself, so there is no shared login.`);
      continue;
    }
    try {
      const options = vaultOptionsFor(name, target.url, server, services);
      const outcome = await logInTo(options, target.headers, (url, callback) =>
        terminal.visit(name, url, callback),
      );
      await print(`${name}: ${OUTCOMES[outcome]}.`);
    } catch (error) {
      failed++;
      await say(BridgeError.from(error).message);
    }
  }
  terminal.close();
  if (remote === 0) await print("No server is remote, so there is nothing to log in to.");
  return failed === 0 ? 0 : 1;
}

/** Over SSH the browser is on another machine, where the redirect fails, and the person carries it here. */
class Terminal {
  #input: Interface | undefined;

  async visit(name: string, url: URL, callback: Callback): Promise<void> {
    await print(`To log in to ${name}, open this address:\n\n  ${url.href}\n\n`);
    await print(
      "If the browser is on another machine, it ends on a page that does not load. Paste that page's address here.",
    );
    this.#input ??= createInterface({ input: process.stdin });
    this.#input.removeAllListeners("line").on("line", (line) => {
      if (line.trim() === "" || callback.accept(line.trim())) return;
      void print(`That is not the answer to this login. The address starts with ${callback.redirectUri}?`);
    });
    // The address is on the screen, so a machine with no browser loses nothing.
    await openBrowser(url).catch(() => {});
  }

  close(): void {
    this.#input?.close();
  }
}
