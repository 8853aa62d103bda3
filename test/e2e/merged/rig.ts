// A merged endpoint over servers that the test plays, and one client interface for both eras.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { bridgeFor } from "../../cli/rig.ts";
import { Puppet } from "../../servers/puppet/puppet.ts";
import { serveOnStdio } from "../../servers/puppet/stdio.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { modernClient } from "../../support/modern-client.ts";
import { ASKABLE, accept } from "../../support/questions.ts";

export const ERAS = ["modern", "legacy"] as const;
export const SOON = { timeout: 90_000 };
const EVERY_LIST = { toolsListChanged: true, promptsListChanged: true, resourcesListChanged: true };
const EMPTY = {
  "prompts/list": "prompts",
  "resources/list": "resources",
  "resources/templates/list": "resourceTemplates",
};

/** Replies in the era of the message's session. */
export function answer(message, result) {
  const hints = { resultType: "complete", ttlMs: 0, cacheScope: "private" };
  message.reply(message.session.greeting ? result : { ...hints, ...result });
}

/** A script's `prompts`, `resources` and `resourceTemplates` are listed, and a read says whose it is. */
export async function cast(t, scripts) {
  const servers = {};
  const mcpServers = {};
  for (const [name, script] of Object.entries(scripts)) {
    const lists = Object.entries(EMPTY).map(([method, key]) => [
      method,
      (message) => answer(message, { [key]: script[key] ?? [] }),
    ]);
    const read = (message) =>
      answer(message, { contents: [{ uri: message.params.uri, text: `${name} ${message.params.uri}` }] });
    const listen = ({ notify, params, id }) =>
      notify("subscriptions/acknowledged", {
        notifications: params.notifications,
        _meta: { "io.modelcontextprotocol/subscriptionId": id },
      });
    const on = {
      ...Object.fromEntries(lists),
      "resources/read": read,
      "subscriptions/listen": listen,
      ...script.on,
    };
    servers[name] = new Puppet({ tools: [{ name: "where" }, { name: "ask" }], ...script, on });
    const { settings, stop } = await serveOnStdio(servers[name]);
    t.after(stop);
    mcpServers[name] = { ...settings, ...script.settings };
  }
  return { servers, mcpServers };
}

export async function merged(t, scripts, { config = {}, env = {} } = {}) {
  const { servers, mcpServers } = await cast(t, scripts);
  const whole = {
    merge: true,
    timeouts: { drainMs: 0 },
    ...config,
    mcpServers: { ...mcpServers, ...config.mcpServers },
  };
  const start = (changes = {}) => bridgeFor(t, { config: { ...whole, ...changes }, env });
  const bridge = await start();
  const reload = (changes) => {
    writeFileSync(bridge.configFile, JSON.stringify({ ...whole, ...changes }));
    bridge.kill("SIGHUP");
  };
  return { bridge, servers, mcpServers, start, reload };
}

/** A client that listens for list changes, and answers each question with "yes". */
export async function connect(t, era, url, headers = {}) {
  const common = (request) => ({
    request,
    call: (name, args = {}) => request("tools/call", { name, arguments: args }),
    async list(method, key, field = "name") {
      const { result, error } = await request(method);
      return result?.[key].map((item) => item[field]) ?? assert.fail(JSON.stringify(error));
    },
    tools() {
      return this.list("tools/list", "tools");
    },
    read: async (uri) => (await request("resources/read", { uri })).result?.contents[0],
  });
  if (era === "legacy") {
    const session = await legacySession("sse", url, { headers, answer: () => accept("yes") });
    t.after(() => session.close());
    const subscribe = async (uri) => {
      assert.ok((await session.request("resources/subscribe", { uri })).result);
      return session;
    };
    return { ...common(session.request), about: session.greeting.result, next: session.next, subscribe };
  }
  const client = modernClient(url, { capabilities: ASKABLE, headers });
  const subscribe = async (uri) => {
    const stream = await client.listen({ resourceSubscriptions: [uri] });
    t.after(stream.close);
    assert.deepEqual(stream.acknowledged.params.notifications, { resourceSubscriptions: [uri] });
    return stream;
  };
  const about = (await client.request("server/discover")).result;
  const changes = await client.listen(EVERY_LIST);
  t.after(changes.close);
  const request = (method, params = {}) => client.converse(method, params, () => accept("yes"));
  return { ...common(request), about, next: changes.next, subscribe };
}

export function said({ result, error }) {
  return result?.content?.[0].text ?? assert.fail(JSON.stringify({ result, error }));
}
