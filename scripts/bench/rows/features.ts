import type { Group } from "../row.ts";
import { calls, echo } from "../workloads/calls.ts";
import { fanOut } from "../workloads/listeners.ts";
import { noQuestions, roundTrips } from "../workloads/questions.ts";
import { taskPolls } from "../workloads/tasks.ts";
import { atMost, FORWARD, rateOf, THREE_TIMES, tenfold } from "./terms.ts";

const NO_STREAMS = { "byte relay": "it carries one reply for each request" };

export const features: Group = {
  title: "Questions, notifications and tasks",
  rows: [
    {
      ...FORWARD,
      name: "question/none",
      about: "plain calls of a client that can be asked",
      workload: noQuestions(32),
      alone: true,
    },
    {
      ...FORWARD,
      name: "question/forward",
      about: "a call, its question and the retry",
      workload: roundTrips(32),
      without: { ...NO_STREAMS, "mcp-proxy": "it does not pass questions on" },
      targets: [atMost("cpu", 4, { row: "question/none" })],
    },
    {
      ...FORWARD,
      name: "question/none-serial",
      about: "plain calls, one at a time",
      workload: noQuestions(1),
      alone: true,
    },
    {
      ...FORWARD,
      name: "question/serial",
      about: "a call, its question and the retry, one at a time",
      workload: roundTrips(1),
      alone: true,
      targets: [atMost("cpu", 4, { row: "question/none-serial" })],
    },
    {
      name: "question/reverse",
      about: "a modern HTTP server asks a legacy stdio client",
      client: "legacy stdio",
      server: "modern http",
      workload: roundTrips(32),
      targets: [THREE_TIMES],
    },
    {
      name: "question/legacy",
      about: "a legacy stdio server asks a legacy HTTP client",
      client: "legacy http",
      server: "legacy stdio",
      workload: roundTrips(32),
      without: { ...NO_STREAMS, "mcp-proxy": "it does not pass questions on" },
      targets: [THREE_TIMES],
    },
    {
      ...FORWARD,
      name: "notify/100",
      about: "one notification to 100 listeners",
      workload: fanOut(100),
      without: NO_STREAMS,
      targets: [THREE_TIMES],
    },
    {
      ...FORWARD,
      name: "notify/1000",
      about: "one notification to 1,000 listeners",
      workload: fanOut(1000),
      without: NO_STREAMS,
      targets: [THREE_TIMES, ...tenfold("notify/100")],
    },
    { ...FORWARD, name: "tasks/none", about: "plain calls", workload: calls(echo(32)), alone: true },
    {
      ...FORWARD,
      name: "tasks/get",
      about: "tasks/get with 10,000 tasks held",
      workload: taskPolls(10_000),
      alone: true,
      targets: [rateOf({ row: "tasks/none" }, 1)],
    },
  ],
};
