/** Agreeing on a revision, in either era. */

import { BridgeError, Code } from "./errors.ts";
import { toJson } from "./json/bytes.ts";
import { Fields } from "./json/fields.ts";
import { failed, type Reply } from "./message.ts";
import { Meta } from "./meta.ts";
import { normalise } from "./profile.ts";
import { LEGACY, MODERN, type Revisions } from "./revisions.ts";

/** Newest first. */
const LEGACY_REVISIONS = Object.keys(LEGACY);
const MODERN_JSON = toJson(MODERN);
const UNKNOWN_ELICITATION = /\belicitation\b/;
const ABOUT_REVISION = /protocol.?version/i;

/** The revisions that a server lists, in its reply to `server/discover` or in an error. */
export function revisionsIn({ result, error }: Reply): string[] | undefined {
  const listed = result?.value("supportedVersions") ?? error?.object("data")?.value("supported");
  return Array.isArray(listed) ? listed : undefined;
}

/** Those of them that are modern and that the bridge speaks too. Undefined if there are none. */
export function modernRevisionsIn(reply: Reply): Revisions | undefined {
  const listed = revisionsIn(reply) ?? [];
  const [newest, ...others] = MODERN.filter((revision) => listed.includes(revision));
  return newest === undefined ? undefined : [newest, ...others];
}

/** A modern request's params, for a server that speaks these modern revisions. */
export function atRevision(params: Fields, spoken: Revisions): Fields {
  if (spoken.length === MODERN.length || spoken.includes(params.meta.string(Meta.protocolVersion) ?? ""))
    return params;
  return params.withMeta({ [Meta.protocolVersion]: toJson(spoken[0]) });
}

/** A modern server's discovery as clients get it. They may use the bridge's revisions, and no others. */
export function withOwnRevisions(discovered: Fields): Fields {
  return discovered.with({ supportedVersions: MODERN_JSON });
}

/**
 * The reply to a client's `server/discover`. A client takes any error there but a modern one as proof of
 * a legacy server, and throws its text away. So a failure to reach the server is reported as a refusal of
 * the revision: the client tries once more, and then shows the message.
 */
export function asProbeReply(reply: Reply, requested: string): Reply {
  const { failure } = reply;
  if (failure?.code !== Code.internal || failure.status !== 200) return reply;
  const { message, data } = failure.toJSON();
  const refusal = { ...(data as object), supported: MODERN, requested };
  return failed(new BridgeError("unsupported_version", message, { ...failure.details, data: refusal }));
}

/**
 * The next params to try, after a server has turned down an `initialize` with each of the `refused` ones,
 * the last with this reply. Undefined if there is nothing left to give up.
 *
 * The specification has a server answer with a revision of its own, and ignore what it does not know.
 * Many do neither. They name their revisions in an error, each SDK in its own way, or fail on the members
 * that later revisions added to the capabilities.
 */
export function olderInitialize(refused: readonly Fields[], { error, failure }: Reply): Fields | undefined {
  const last = refused.at(-1) ?? Fields.EMPTY;
  const complaint = error?.json ?? failure?.message ?? "";
  const tried = refused.map((params) => params.string("protocolVersion") ?? "");
  const untried = LEGACY_REVISIONS.filter((revision) => !tried.includes(revision));
  const named = untried.find((revision) => complaint.includes(revision));
  const guessing = ABOUT_REVISION.test(complaint) && !error?.object("data")?.has("supported");
  const older = untried.find((revision) => tried.every((other) => revision < other));
  const revision = named ?? (guessing ? older : undefined);
  if (revision) return last.with({ protocolVersion: toJson(revision) });

  const declared = last.object("capabilities");
  const basic = declared && basicCapabilities(declared, complaint);
  return basic?.json === declared?.json ? undefined : last.with({ capabilities: basic });
}

/**
 * The capabilities without what came after 2025-06-18. Elicitation itself goes only if the server
 * complains of it even when it is empty, since a server that cannot ask may act without asking.
 */
function basicCapabilities(declared: Fields, complaint: string): Fields {
  const unknown = declared.object("elicitation")?.size === 0 && UNKNOWN_ELICITATION.test(complaint);
  const { form, sampling } = normalise({
    elicitation: declared.value("elicitation"),
    sampling: declared.value("sampling"),
  });
  return declared.with({
    elicitation: form && !unknown ? Fields.EMPTY : undefined,
    sampling: sampling ? Fields.EMPTY : undefined,
    tasks: undefined,
    extensions: undefined,
  });
}
