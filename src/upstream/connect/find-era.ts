/**
 * Asking a server whether it speaks a client's era.
 *
 * Servers behave differently by era. Some ask before a destructive step only in a legacy session. So each
 * client's own era is tried first, and a legacy client is given the modern era only when the server has
 * plainly refused the legacy one, or has shown that it has none.
 */

import type { Fields } from "../../protocol/json/fields.ts";
import type { Reply } from "../../protocol/message.ts";
import { modernRevisionsIn, revisionsIn } from "../../protocol/negotiation.ts";
import { type Era, isLegacyRevision } from "../../protocol/revisions.ts";
import { within } from "../../runtime/deadline.ts";
import type { Context } from "../context.ts";
import {
  brokeDown,
  doubtsLegacy,
  handshakeError,
  hasNoCommonRevision,
  isDeclined,
  lacksLegacyPing,
  PLAIN_INITIALIZE_PARAMS,
  pulse,
  rulesOutLegacy,
  speaksModern,
} from "./handshake.ts";
import type { KnownEras } from "./known-eras.ts";
import type { Opening } from "./opening.ts";

/**
 * How long the probe may go unanswered before `initialize` follows, and how long it may still take once
 * that has been answered. Silence is common on stdio, and over HTTP it mostly means a slow network.
 */
const PATIENCE = { http: { beforeMs: 5000, afterMs: 1000 }, other: { beforeMs: 1000, afterMs: 100 } };

/** How long a failed `initialize` waits for each further reply. A server that is slower needs the setting `era`. */
const EVIDENCE_MS = 15_000;

export interface Search {
  readonly context: Context;
  readonly eras: KnownEras;
  /** What the waiting client's legacy session would be opened with, so that it can use the one opened here. */
  readonly initializeParams: Fields;
  /** A connection on which to send `initialize` with these params, or without them the probe. */
  opening(initializeParams?: Fields): Promise<Opening>;
}

/** The era in which a client that wants this one is served. It rejects if the server speaks neither. */
export function findEra(wanted: Era, search: Search): Promise<Era> {
  return wanted === "legacy" ? initializeFirst(search) : probeFirst(search);
}

async function initializeFirst(search: Search): Promise<Era> {
  const { context, eras, initializeParams, opening } = search;
  const initialize = async (params: Fields) => (await opening(params)).initialize(params);
  let reply = await initialize(initializeParams);
  // One client's bad params must not decide the era of all the others.
  if (isDeclined(reply) && !rulesOutLegacy(reply)) reply = await initialize(PLAIN_INITIALIZE_PARAMS);
  const refused = rulesOutLegacy(reply) || (isDeclined(reply) && !brokeDown(reply));
  const modernOnly = refused
    ? speaksModern(await (await opening()).probe())
    : brokeDown(reply) && (await breaksOnLegacy(search));
  if (modernOnly) {
    eras.learn("legacy", false);
    eras.learn("modern", true);
    return "modern";
  }
  // An error that a legacy server may well give is for the client to see, in the server's own words.
  if (reply.failure || doubtsLegacy(reply)) throw handshakeError(context, "initialize", reply);
  eras.learn("legacy", true);
  return "legacy";
}

/**
 * Whether a server that broke down at `initialize` did so because it is modern and nothing else. A server of
 * both eras may break down too, for a while. But that one knows a legacy `ping`, or has recovered by the time
 * it has answered the probe.
 */
async function breaksOnLegacy({ context, opening }: Search): Promise<boolean> {
  const probe = await within(EVIDENCE_MS, (await opening()).probe());
  if (!probe || !modernRevisionsIn(probe) || revisionsIn(probe)?.some(isLegacyRevision)) return false;
  const { peer } = await opening(PLAIN_INITIALIZE_PARAMS);
  const pong = await within(EVIDENCE_MS, pulse(context, peer, "legacy"));
  if (!pong || !lacksLegacyPing(pong)) return false;
  return brokeDown(await (await opening(PLAIN_INITIALIZE_PARAMS)).initialize(PLAIN_INITIALIZE_PARAMS));
}

async function probeFirst(search: Search): Promise<Era> {
  const { context, eras, initializeParams, opening } = search;
  const probed = await opening();
  const { beforeMs, afterMs } = PATIENCE[probed.peer.channel.kind === "http" ? "http" : "other"];
  const probe = probed.probe();
  const early = await within(beforeMs, probe);
  const answered = early && eraFromProbe(search, early);
  if (answered) return answered;

  // Silence decides nothing, since a server that starts slowly is silent too. It gets both requests.
  const handshake = (early ? await opening(initializeParams) : probed).initialize(initializeParams);
  const late = early ? undefined : await Promise.race([probe, handshake.then(() => within(afterMs, probe))]);
  const answeredLate = late && eraFromProbe(search, late);
  if (answeredLate) {
    // If the server refuses `initialize`, the connection can still serve the modern era.
    await within(afterMs, handshake);
    return answeredLate;
  }
  let reply = await handshake;
  // A slow server may have exited on the probe, and never read what followed.
  if (late?.failure && !probed.peer.open)
    reply = await (await opening(initializeParams)).initialize(initializeParams);

  if (reply.result) {
    eras.assumeLegacyOnly();
    return "legacy";
  }
  if (early && hasNoCommonRevision(early)) throw handshakeError(context, "server/discover", early);
  if (!modernRevisionsIn(reply)) throw handshakeError(context, "initialize", reply);
  eras.learn("modern", true);
  return "modern";
}

/** Learns from a reply to the probe. Undefined if the probe has failed. */
export function eraFromProbe(
  { context, eras }: Pick<Search, "context" | "eras">,
  reply: Reply,
): Era | undefined {
  const modern = speaksModern(reply);
  if (modern === undefined) return undefined;
  eras.learn("modern", modern);
  if (!modern) context.log.info('a legacy server may log errors about "server/discover": they are harmless');
  return modern ? "modern" : "legacy";
}
