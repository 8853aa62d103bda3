import { KiB, MiB, type Payload } from "../programs/payloads.ts";
import type { Group, Row } from "../row.ts";
import { besideLarge } from "../workloads/bystander.ts";
import { calls, echo, transfer } from "../workloads/calls.ts";
import { FORWARD, overDirect, THREE_TIMES, tenfold } from "./terms.ts";

function row(name: string, about: string, payloads: Parameters<typeof transfer>[0], tenth?: string): Row {
  const targets = [THREE_TIMES, ...(tenth ? tenfold(tenth) : [])];
  return {
    ...FORWARD,
    name: `payload/${name}`,
    about,
    workload: calls(transfer(payloads)),
    brief: true,
    targets,
  };
}

function bothWays(shape: Payload["shape"], about: string): Row {
  const payload = { shape, size: 256 * KiB };
  return row(shape, `${about}, 256 KiB each way`, { sent: payload, wanted: payload });
}

export const payloads: Group = {
  title: "Large and awkward payloads on the same route",
  rows: [
    {
      ...row("text-10x", "a 10 MiB text result", { wanted: { shape: "text", size: 10 * MiB } }),
      without: { "mcp-proxy": "it closes its server's pipe at a message of 10 MiB" },
      targets: tenfold("core/text"),
    },
    {
      ...FORWARD,
      name: "payload/bystander",
      about: "the slowest small call while 60 MiB results pass",
      workload: besideLarge({ shape: "text", size: 60 * MiB }),
      alone: true,
      direct: true,
      targets: [overDirect("bystander", 100)],
    },
    row("rows-10x", "50,000 rows", { wanted: { shape: "rows", size: 50_000 } }, "core/rows"),
    row("argument", "a 512 KiB text argument", { sent: { shape: "text", size: 512 * KiB } }),
    row(
      "argument-10x",
      "a 5 MiB text argument",
      { sent: { shape: "text", size: 5 * MiB } },
      "payload/argument",
    ),
    row("argument-rows", "5,000 rows as an argument", { sent: { shape: "rows", size: 5000 } }),
    bothWays("escapes", "many escapes"),
    bothWays("unicode", "non-ASCII text"),
    bothWays("nesting", "trees 100 deep"),
    bothWays("keys", "many small keys"),
  ],
};

const TEXT: Payload = { shape: "text", size: MiB };

export const remotePayloads: Group = {
  title: "A modern HTTP client on a legacy HTTP server",
  rows: [
    {
      name: "remote/events",
      about: "small calls, answered with event streams",
      call: echo(32),
      streams: true,
    },
    { name: "remote/text", about: "a 1 MiB text result", call: transfer({ wanted: TEXT }) },
    {
      name: "remote/text-events",
      about: "the same in an event stream",
      call: transfer({ wanted: TEXT }),
      streams: true,
    },
    { name: "remote/argument", about: "a 1 MiB text argument", call: transfer({ sent: TEXT }) },
  ].map(({ call, streams, ...row }) => ({
    ...row,
    client: "modern http",
    server: "legacy http",
    workload: calls(call),
    setup: { streams },
    brief: true,
  })),
};
