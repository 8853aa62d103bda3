// What the tests of limits share: two servers that keep a ledger, and bridges with small heaps.

import assert from "node:assert/strict";
import { after, before } from "node:test";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { type Bridge, startBridge } from "../../support/bridge.ts";
import { stopNow } from "../../support/fleet.ts";
import { createLedger } from "../../support/ledger.ts";
import { legacySession } from "../../support/legacy-session.ts";

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const SLOW = { timeout: 240_000 };
export const auth = { callerHeader: "x-person", anonymous: true };
export const as = (person) => ({ headers: { "x-person": person } });
export const heap = (megabytes) => ({ NODE_OPTIONS: `--max-old-space-size=${megabytes}` });

export const ledger = createLedger();
after(ledger.remove);
export const legacy = ledger.server("legacy", { asks: ["ask"] });
export const modern = ledger.server("modern");

export async function capped(t, config, megabytes = 64) {
  const bridge = await startBridge({
    config: { auth, mcpServers: { legacy, modern }, ...config },
    env: heap(megabytes),
  });
  t.after(() => stopNow(bridge));
  return bridge;
}

export function refused({ error }, pattern) {
  assert.match(error?.message ?? "It was not refused", pattern);
}

export function overloaded(outcome, limit) {
  refused(outcome, new RegExp(`limit ${limit} \\(`));
  // A call finds no room to park only once it has begun, so it must not be sent again.
  const begun = limit.startsWith("parked");
  assert.deepEqual(outcome.error.data, { reason: begun ? "no_room" : "overloaded", retryable: !begun });
}

export async function puppetOn(t, serve, config = {}, script = {}) {
  const server = new Puppet(script);
  const { settings, stop } = await serve(server);
  const bridge = await capped(t, { ...config, mcpServers: { puppet: settings } });
  t.after(stop);
  return { server, bridge };
}

/** Starts a bridge with the default limits for the enclosing suite. */
export function suiteBridge(megabytes: number) {
  let bridge: Bridge;
  before(async () => {
    bridge = await startBridge({ config: { auth, mcpServers: { legacy, modern } }, env: heap(megabytes) });
  });
  after(() => stopNow(bridge));
  return {
    bridge: () => bridge,
    async session(t, transport, server, options?) {
      const opened = await legacySession(transport, `${bridge.url}/${server}`, options);
      t.after(() => opened.close());
      return opened;
    },
  };
}
