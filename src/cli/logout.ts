import { type LogoutOutcome, logOutOf } from "../auth/oauth/logout.ts";
import { isUnattended } from "../auth/oauth/storage/vault.ts";
import type { Settings } from "../config/settings.ts";
import { BridgeError } from "../protocol/errors.ts";
import { vaultOptionsFor } from "../routing/login/route-login.ts";
import type { Services } from "../routing/services.ts";
import { print, say } from "./output.ts";

const OUTCOMES: Readonly<Record<LogoutOutcome, string>> = {
  revoked: "logged out, and the provider has revoked the login",
  forgotten: "logged out. The provider offers no revocation, so withdraw the bridge's access there",
  none: "has no login",
};

/** Forgets the shared logins, or with `caller` that caller's own, and returns the exit code. */
export async function logout(
  servers: Settings["servers"],
  services: Services,
  caller?: string,
): Promise<number> {
  const remote = [...servers].flatMap(([name, server]) =>
    server.target.kind === "url" && !isUnattended(server.oauth)
      ? vaultOptionsFor(name, new URL(server.target.url), server, services)
      : [],
  );
  const chosen = remote.filter(({ oauth }) => (oauth.identity === "caller") === (caller !== undefined));
  if (chosen.length === 0) {
    const hint =
      caller === undefined ? "a shared login. For a caller's own, use --caller" : "callers' own logins";
    await say(`No server has ${hint}.`);
    return 1;
  }
  const codes = chosen.map(async (options) => {
    try {
      const outcome = await logOutOf({ ...options, caller });
      const whose = outcome === "none" && caller !== undefined ? ` of ${JSON.stringify(caller)}` : "";
      await print(`${options.name}: ${OUTCOMES[outcome]}${whose}.`);
      return 0;
    } catch (error) {
      await say(BridgeError.from(error).message);
      return 1;
    }
  });
  return Math.max(...(await Promise.all(codes)));
}
