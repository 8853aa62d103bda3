import { Code } from "../../protocol/errors.ts";
import type { Fields } from "../../protocol/json/fields.ts";
import { codeOf, type Reply } from "../../protocol/message.ts";
import type { Era } from "../../protocol/revisions.ts";
import { within } from "../../runtime/deadline.ts";
import type { Peer } from "../../transport/peer.ts";
import type { Context } from "../context.ts";
import { discover, eraOf, initialize, refusedHandshake } from "./handshake.ts";

/** How long `server/discover` has the line to itself. */
const HEAD_START_MS = 1000;

export interface Verdict {
  readonly era: Era;
  /** Whether the connection can still serve that era. */
  readonly usable: boolean;
  /** Set if the probe had to shake hands. */
  readonly handshake?: { readonly initializeParams: Fields; readonly reply: Promise<Reply> };
}

/**
 * Finds a server's era. Silence decides nothing, since a slow starter is silent too: `initialize`
 * follows the probe, and the first decisive answer wins. It follows only once a client is `waiting`,
 * and with that client's greeting, so that the session which it opens is one that is wanted.
 */
export async function probe(context: Context, peer: Peer, waiting: Promise<Fields>): Promise<Verdict> {
  const probed = discover(context, peer).then((reply) => eraOf(context, peer, reply));
  const silence = () => within(HEAD_START_MS, probed).then(() => waiting);
  const first = await (peer.channel.kind === "http" ? probed : Promise.race([probed, silence()]));
  if (typeof first === "string") return { era: first, usable: peer.open };

  const reply = initialize(context, peer, first);
  const handshaken = reply.then(async (answer): Promise<Era> => {
    if (answer.result) return "legacy";
    if (answer.failure) return probed;
    const era = codeOf(answer) === Code.unsupportedVersion ? "modern" : await within(HEAD_START_MS, probed);
    if (era) return era;
    throw refusedHandshake(context, answer.error);
  });
  const era = await Promise.race([probed, handshaken]);
  // A server of both eras stays legacy once it has seen `initialize`.
  return { era, usable: peer.open && era === "legacy", handshake: { initializeParams: first, reply } };
}
