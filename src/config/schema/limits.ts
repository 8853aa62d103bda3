/** The keys under `timeouts` and `limits`. */

import { constants } from "node:buffer";
import { getHeapStatistics } from "node:v8";
import { readMemory } from "../../runtime/memory.ts";
import { OVERHEAD } from "../../runtime/quota.ts";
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
  queueMs: key(
    "How long a call waits for a session, when its server has as many as it may.",
    milliseconds(0),
    10_000,
  ),
});

export const limits = section({
  requestBytes: key("The largest message from a client.", messageBytes, 8 * MIB),
  responseBytes: key(
    "The largest message from a server. By default 64 MiB, or less if memory is small.",
    messageBytes,
  ),
  bufferedBytes: key("What may wait for a reader that has stopped.", bytes, 16 * MIB),
  heldBytes: key(
    "The memory for calls, tasks, clients' sessions and unread results, over all servers. By default a quarter of the heap or the cgroup's limit, and 1 GiB at most.",
    bytes,
  ),
  heldBytesPerCaller: key(share("heldBytes"), bytes),
  sessions: key(
    "Sessions toward one server. By default as many as fit in memory: up to 10,000 on a remote server, and for a stdio server up to 1,000 processes, and 32 for one caller.",
    count,
  ),
  sessionsPerCaller: key(share("sessions"), count),
  calls: key("Calls in flight to one server.", count, 20_000),
  callsPerCaller: key(share("calls"), count),
  callsPerMinutePerCaller: key(
    "The requests that one caller may begin in a minute, over all servers. No limit by default.",
    count,
  ),
  parked: key("One server's calls that wait for an answer.", count, 200_000),
  parkedPerCaller: key(share("parked"), count),
  tasks: key("One server's tasks.", count, 200_000),
  tasksPerCaller: key(share("tasks"), count),
  listeners: key("One server's open subscriptions/listen streams.", count, 40_000),
  listenersPerCaller: key(share("listeners"), count),
  clientSessions: key(
    "Legacy clients' sessions and WebSockets, over all servers. By default 40,000, or as many as fit in half of heldBytes.",
    count,
  ),
  clientSessionsPerCaller: key(share("clientSessions"), count),
});

type Sized = Record<"responseBytes" | "heldBytes" | "clientSessions", number>;

/** The limits whose defaults follow the heap, or the container if that is smaller. */
export function sizedLimits(given: Partial<Sized>, heap = getHeapStatistics().heap_size_limit): Sized {
  // Garbage, copies and the program itself take several times what is counted.
  const quarter = Math.floor(Math.min(heap, readMemory().total) / 4);
  const heldBytes = given.heldBytes ?? Math.min(1024 * MIB, quarter);
  return {
    heldBytes,
    responseBytes: given.responseBytes ?? Math.min(64 * MIB, quarter),
    // Clients that leave without a word must not crowd out calls.
    clientSessions:
      given.clientSessions ?? Math.min(40_000, Math.ceil(heldBytes / 2 / OVERHEAD.clientSession)),
  };
}
