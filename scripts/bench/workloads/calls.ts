// Workloads of one request and one reply.

import assert from "node:assert/strict";
import { once } from "node:events";
import { isDeepStrictEqual } from "node:util";
import { type Client, connect, type Params, type Result } from "../client/client.ts";
import { build, CLOSES, MiB, OPENS, type Payload, receipt, transferResult } from "../programs/payloads.ts";
import { TOOLS } from "../programs/server/tools.ts";
import { type Running, type Trial, transportOf, type Workload } from "../row.ts";
import { loopLoad } from "./loop.ts";
import { type Load, measure, peak } from "./measure.ts";
import { wrkLoad } from "./wrk.ts";

export interface Call {
  readonly method: string;
  readonly params: Params;
  readonly connections: number;
  /** For a large payload, whose loops are hot after a few calls. */
  readonly warmCalls?: number;
  isRight(result: Result): boolean;
  /** wrk cannot parse a reply: it looks for this text, which shows that the server ran, and for this length. */
  readonly marker: string;
  readonly bytes: number;
}

const TEXT = "~hello~";
const jsonBytes = (value: unknown) => Buffer.byteLength(JSON.stringify(value));

export const echo = (connections: number) => (): Call => ({
  method: "tools/call",
  params: { name: "echo", arguments: { text: TEXT } },
  connections,
  isRight: ({ content }) => content?.[0]?.text === TEXT,
  marker: TEXT,
  bytes: 0,
});

export const list = (): Call => ({
  method: "tools/list",
  params: {},
  connections: 32,
  isRight: ({ tools }) => TOOLS.every(({ name }) => tools?.some((tool) => tool.name === name)),
  marker: '"transfer"',
  bytes: jsonBytes(TOOLS),
});

/** A list of this many tools or more. */
export const listOf = (count: number) => (): Call => ({
  ...list(),
  connections: 4,
  warmCalls: 50,
  isRight: ({ tools }) => (tools?.length ?? 0) >= count,
});

export const search = (): Call => ({
  method: "tools/call",
  params: { name: "search_tools", arguments: { query: "make a new issue in my workspace" } },
  connections: 1,
  warmCalls: 200,
  isRight: ({ content }) => /create_issue/.test(content?.[0]?.text ?? ""),
  marker: "create_issue",
  bytes: 0,
});

/** A call that carries a payload to the server, one back, or both. */
export const transfer =
  ({ sent, wanted }: { sent?: Payload; wanted?: Payload }) =>
  (): Call => {
    const argument = sent && build(sent);
    const sentBytes = argument ? jsonBytes(argument) : 0;
    const expected: Result = transferResult(wanted, sentBytes);
    const bytes = jsonBytes(expected);
    return {
      method: "tools/call",
      params: { name: "transfer", arguments: { wanted, sent: argument && [OPENS, argument, CLOSES] } },
      connections: 4,
      warmCalls: (8 * MiB) / (sentBytes + bytes),
      isRight: ({ content, structuredContent }) =>
        isDeepStrictEqual([content, structuredContent], [expected.content, expected.structuredContent]),
      marker: receipt(sentBytes),
      bytes,
    };
  };

export async function callOnce(client: Client, { method, params, isRight }: Call): Promise<void> {
  const result = await client.request(method, params);
  if (!isRight(result)) assert.fail(`A wrong result: ${JSON.stringify(result).slice(0, 300)}`);
}

/** By wrk over Streamable HTTP, once a whole reply has been checked, and otherwise by the client. */
export async function loadOf(trial: Trial, proxy: Running, client: Client, call: Call): Promise<Load> {
  await callOnce(client, call);
  return transportOf(trial.row.client) === "http"
    ? wrkLoad(trial, proxy, client, { ...call, params: [call.params] })
    : loopLoad(call.connections, () => callOnce(client, call));
}

/** Payloads are built when a row runs, hence the function. */
export function calls(makeCall: () => Call): Workload {
  return {
    async run(trial, proxy) {
      const call = makeCall();
      return measure(
        trial,
        proxy,
        await loadOf(trial, proxy, await connect(trial, proxy), call),
        call.warmCalls,
      );
    },
  };
}

/** One process takes each load in turn, for a second. */
export function peakUnder(...each: (() => Call)[]): Workload {
  return {
    async run(trial, proxy) {
      const client = await connect(trial, proxy);
      for (const call of each) await (await loadOf(trial, proxy, client, call()))(1);
      return { peak: peak(proxy) };
    },
  };
}

export const CALL_COMMAND = ["call", "echo", `text=${TEXT}`];

/** From the launch of `CALL_COMMAND` to its result. A direct client has its first answer instead. */
export const commandResult: Workload = {
  async run(trial, proxy) {
    if (proxy.client) return { p50: (await firstAnswer.run(trial, proxy)).p50 };
    const [program] = proxy.programs;
    const [output] = await once(program.child.stdout, "data");
    const p50 = performance.now() - program.startedAt;
    await program.stop();
    assert.equal(String(output), `${TEXT}\n`);
    return { p50 };
  },
};

/** A workload runs as soon as its proxy listens. */
export const listening: Workload = {
  run: async (_trial, proxy) => ({ p50: performance.now() - proxy.programs[0].startedAt, peak: peak(proxy) }),
};

export const firstAnswer: Workload = {
  async run(trial, proxy) {
    await callOnce(await connect(trial, proxy), echo(1)());
    return { p50: performance.now() - proxy.programs[0].startedAt, peak: peak(proxy) };
  },
};
