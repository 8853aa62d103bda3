/** The keys under `timeouts` and `limits`. */

import { constants } from "node:buffer";
import { count, integer, key, milliseconds, section } from "../values.ts";

const MIB = 1024 * 1024;

const bytes = integer(1, Number.MAX_SAFE_INTEGER, "a number of bytes");
// A message is held as one string.
const messageBytes = integer(1, constants.MAX_STRING_LENGTH, "a number of bytes");
const share = (of: string) => `One caller's share of ${of}, with authentication on. Half of it by default.`;

export const timeouts = section({
  startMs: key("How long a server may take to start.", milliseconds(1), 120_000),
  callMs: key("How long a call may run.", milliseconds(1), 3_600_000),
  parkMs: key("How long a question waits for its answer.", milliseconds(1), 900_000),
  idleMs: key("How long an idle session is kept.", milliseconds(1), 3_600_000),
  drainMs: key("How long calls in flight may go on after a stop signal.", milliseconds(0), 25_000),
  taskMs: key("The longest that a task is kept.", milliseconds(1), 3_600_000),
  keepAliveMs: key(
    "How long a client's idle HTTP connection stays open. Keep it above a load balancer's own idle timeout.",
    milliseconds(1),
    75_000,
  ),
  queueMs: key("How long a call waits for room in the pool.", milliseconds(0), 10_000),
});

export const limits = section({
  requestBytes: key("The largest message from a client.", messageBytes, 8 * MIB),
  responseBytes: key("The largest message from a server.", messageBytes, 64 * MIB),
  bufferedBytes: key("What may wait for one slow reader.", bytes, 16 * MIB),
  heldBytes: key(
    "What requests in flight, parked calls and tasks may hold, over all servers.",
    bytes,
    1024 * MIB,
  ),
  heldBytesPerCaller: key(share("heldBytes"), bytes),
  sessions: key("Sessions toward one legacy server.", count, 32),
  sessionsPerCaller: key(share("sessions"), count),
  calls: key("Calls in flight to one server.", count, 20_000),
  callsPerCaller: key(share("calls"), count),
  parked: key("One server's calls that wait for an answer.", count, 200_000),
  parkedPerCaller: key(share("parked"), count),
  tasks: key("One server's tasks.", count, 200_000),
  tasksPerCaller: key(share("tasks"), count),
  listeners: key("One server's open subscriptions/listen streams.", count, 40_000),
  listenersPerCaller: key(share("listeners"), count),
  clientSessions: key("Legacy clients' sessions and WebSockets, over all servers.", count, 40_000),
  clientSessionsPerCaller: key(share("clientSessions"), count),
});
