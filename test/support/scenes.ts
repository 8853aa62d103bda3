// Tests that run side by side on one bridge, each with a puppet server of its own.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import type { Wire } from "../servers/conformance/fixture.ts";
import { serveOnHttp } from "../servers/puppet/http.ts";
import { Puppet, type Script } from "../servers/puppet/puppet.ts";
import { serveOnStdio } from "../servers/puppet/stdio.ts";
import { type Bridge, startBridge } from "./bridge.ts";
import { type ModernClient, modernClient, type RequestOptions } from "./modern-client.ts";

export const ASKABLE = { elicitation: { form: {}, url: {} }, sampling: {} };
/** The settings under which `as` names a caller. */
export const CALLERS = { auth: { callerHeader: "X-User" } };

const TIMEOUT_MS = 120_000;

export interface Setup extends Script {
  /** The server's entry in the configuration, less its address. */
  settings?: object;
  /** On stdio by default. "down" is HTTP, with nothing listening at the start. */
  over?: "stdio" | "http" | "down";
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
        part.remote = await (over === "stdio" ? serveOnStdio(part.server, args) : serveOnHttp(part.server));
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

export function accept(word: string) {
  return { action: "accept", content: { word } };
}

/** The text of a tool's result, which must have come. */
export function textOf({ result, text }: Wire): string {
  assert.ok(result?.content, `No tool result: ${text}`);
  return result.content[0].text;
}

/** The questions of an `input_required`, which must have come. */
export function questionsOf({ result, text }: Wire): Record<string, Wire> {
  assert.equal(result?.resultType, "input_required", text);
  return result.inputRequests;
}

/** The params that retry a call with answers: by key, or one word for every question. */
export function retryOf(params: object, parked: Wire, answers: string | object) {
  const keys = Object.keys(questionsOf(parked));
  const inputResponses =
    typeof answers === "string" ? Object.fromEntries(keys.map((key) => [key, accept(answers)])) : answers;
  return { ...params, inputResponses, requestState: parked.result.requestState };
}

/** Polls for what no event announces, and gives the first value that is truthy. */
export async function eventually<T>(look: () => T | Promise<T>): Promise<T> {
  for (const deadline = Date.now() + TIMEOUT_MS / 3; Date.now() < deadline; await sleep(25)) {
    const value = await look();
    if (value) return value;
  }
  throw new Error(`Waited in vain for ${look}`);
}
