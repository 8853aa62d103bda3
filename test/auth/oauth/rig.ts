// A protected server, its authorization server, and an empty state folder for one test.

import { mkdtemp, readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pino } from "pino";
import { OAuthCredentials } from "../../../src/auth/oauth/credentials.ts";
import { logInTo } from "../../../src/auth/oauth/login.ts";
import { standAlone } from "../../../src/cluster/alone.ts";
import { AGREEING_BROWSER, startAuthorizationServer } from "../../support/authorization-server.ts";
import { startProtectedServer } from "../../support/protected-server.ts";

export async function emptyState(t) {
  const state = await mkdtemp(join(tmpdir(), "mcp-bridge-state-"));
  t.after(() => rm(state, { recursive: true, force: true }));
  process.env.XDG_STATE_HOME = state;
  return join(state, "mcp-bridge", "credentials");
}

export function optionsFor(url, logs = [], { oauth = {}, ...rest } = {}) {
  return {
    name: "crm",
    url: new URL(url),
    oauth: { grant: "authorization_code", ...oauth },
    interactive: false,
    cluster: standAlone("replica"),
    credentialsKey: undefined,
    log: pino({ level: "trace" }, { write: (line) => logs.push(line) }).child({ server: "crm" }),
    ...rest,
  };
}

export async function oauthRig(t) {
  const folder = await emptyState(t);
  process.env.BROWSER = AGREEING_BROWSER;
  const issuer = await startAuthorizationServer();
  const server = await startProtectedServer(issuer);
  t.after(issuer.close);
  t.after(server.close);
  const logs = [];

  /** One process's credentials. `call` uses them as a transport does, and gives the last status. */
  function bridge(options?) {
    const credentials = new OAuthCredentials(optionsFor(server.url, logs, options));
    t.after(() => credentials.close());
    async function call(name = "read") {
      const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name } });
      for (let attempt = 1; ; attempt++) {
        const sent = await credentials.authorization();
        const headers = { "content-type": "application/json", accept: "application/json, text/event-stream" };
        const init = { method: "POST", body, headers: sent ? { ...headers, authorization: sent } : headers };
        const response = await fetch(server.url, init);
        await response.text();
        const { status } = response;
        const challenge = response.headers.get("www-authenticate") ?? undefined;
        if (response.ok || !(await credentials.recover({ status, challenge, sent, attempt }))) return status;
      }
    }
    return { credentials, call };
  }

  const logIn = (options?, visit = async (url) => void (await fetch(url).catch(() => {}))) =>
    logInTo(optionsFor(server.url, logs, options), {}, visit);
  const file = async () => join(folder, String((await readdir(folder))[0]));
  return { issuer, server, logs, folder, bridge, logIn, file };
}
