// Tests that run side by side on one bridge, each with a puppet server of its own.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import type { Wire } from "../servers/conformance/fixture.ts";
import { serveOnHttp } from "../servers/puppet/http.ts";
import { Puppet, type Script } from "../servers/puppet/puppet.ts";
import { serveOnStdio } from "../servers/puppet/stdio.ts";
import { serveOnSse, serveOnWebSocket } from "../servers/puppet/streams.ts";
import { type Bridge, startBridge } from "./bridge.ts";
import { type ModernClient, modernClient, type RequestOptions } from "./modern-client.ts";
import { ASKABLE } from "./questions.ts";

/** The settings under which `as` names a caller. */
export const CALLERS = { auth: { callerHeader: "X-User" } };

const TIMEOUT_MS = 120_000;
const SERVE = {
  stdio: serveOnStdio,
  http: serveOnHttp,
  down: serveOnHttp,
  sse: serveOnSse,
  websocket: serveOnWebSocket,
};

export interface Setup extends Script {
  /** The server's entry in the configuration, less its address. */
  settings?: object;
  /** On stdio by default. "down" is HTTP, with nothing listening at the start. */
  over?: keyof typeof SERVE;
  args?: string[];
}

export interface Scene {
  name: string;
  url: string;
  bridge: Bridge;
  server: Puppet;
  remote: Awaited<ReturnType<typeof serveOnHttp>>;
  /** Declares elicitation and sampling. */
  client: ModernClient;
  as(caller: string, options?: RequestOptions): ModernClient;
}

type Play = (scene: Scene) => Promise<unknown>;
type Declare = (title: string, ...rest: [Play] | [Setup, Play]) => void;

/** `config` holds the bridge's top-level settings. */
export function scenes(title: string, config: object, declare: (scene: Declare) => void) {
  describe(title, { concurrency: true }, () => {
    const cast = new Map<string, { setup: Setup; server: Puppet; remote?: Wire }>();
    let bridge: Bridge;

    before(async () => {
      const mcpServers: Record<string, object> = {};
      for (const [name, part] of cast) {
        const { over = "stdio", args, settings } = part.setup;
        part.remote = await SERVE[over](part.server, args);
        mcpServers[name] = { ...part.remote.settings, ...settings };
      }
      for (const { setup, remote } of cast.values()) if (setup.over === "down") await remote.stop();
      const { timeouts }: Wire = config;
      bridge = await startBridge({
        config: { ...config, timeouts: { drainMs: 0, ...timeouts }, mcpServers },
      });
    });

    after(async () => {
      const exit = await bridge?.stop();
      for (const { remote } of cast.values()) await remote?.stop();
      assert.deepEqual(exit, { code: 0, signal: null });
      assert.deepEqual(
        bridge.logs.filter(({ level, raw }) => raw || level === "error" || Number(level) >= 50),
        [],
      );
    });

    declare((title, ...rest) => {
      const [setup, play] = rest.length === 1 ? [{}, rest[0]] : rest;
      const name = `s${cast.size}`;
      const server = new Puppet({ ...setup });
      cast.set(name, { setup, server });
      test(title, { timeout: TIMEOUT_MS }, async () => {
        const url = new URL(`/mcp/${name}`, bridge.url).href;
        const as = (caller: string, options?: RequestOptions) =>
          modernClient(url, { capabilities: ASKABLE, headers: { "x-user": caller }, ...options });
        await play({ name, url, bridge, server, remote: cast.get(name)?.remote, client: as("ann"), as });
      });
    });
  });
}

/** The text of a tool's result, which must have come. */
export function textOf({ result, text }: Wire): string {
  assert.ok(result?.content, `No tool result: ${text}`);
  return result.content[0].text;
}
