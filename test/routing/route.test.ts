import assert from "node:assert/strict";
import { test } from "node:test";
import { pino } from "pino";
import { Route } from "../../src/routing/route.ts";
import { startServices, stopServices } from "../../src/routing/services.ts";
import { fromFile } from "../config/rig.ts";
import { Puppet } from "../servers/puppet/puppet.ts";
import { serveOnStdio } from "../servers/puppet/stdio.ts";
import "../support/state-directory.ts";

test("a route that is not warmed starts nothing until it is asked", async (t) => {
  const server = new Puppet({});
  const { settings: entry, stop } = await serveOnStdio(server);
  const settings = fromFile({ mcpServers: { entry } });
  const services = await startServices(settings, pino({ level: "silent" }), false, false);
  const [idle, asked] = [0, 1].map(() => new Route("entry", settings.servers.get("entry"), services));
  t.after(async () => {
    await Promise.all([idle.close(), asked.close()]);
    await stopServices(services);
    stop();
  });
  await asked.fault();
  await server.next("server/discover");
  assert.equal(server.started.entries.length, 1);
  assert.equal(idle.server.connected, false);
});
