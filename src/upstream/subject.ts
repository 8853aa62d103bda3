/**
 * Whom a forwarded credential is for, as far as it says so itself. A refreshed JWT names the same subject as the one
 * before it, so one that names another takes nothing over. Only the server checks the signature: a subject may refuse
 * a credential, and must never admit one.
 */

import { hash } from "node:crypto";
import * as v from "valibot";
import type { Credential } from "../protocol/call.ts";

/** A header's value that is a signed JWT, with or without a scheme before it. */
const JWT = /^(?:\S+ +)?[\w-]+\.([\w-]+)\.[\w-]*$/;
const Claims = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({ iss: v.optional(v.unknown()), sub: v.union([v.pipe(v.string(), v.nonEmpty()), v.number()]) }),
);

/** A digest of the issuer and subject of each JWT among the headers. Undefined if none names a subject. */
export function subjectOf(credential: Credential | undefined): string | undefined {
  const subjects = Object.entries(credential?.headers ?? {}).flatMap(([name, value = ""]) => {
    const claims = v.safeParse(Claims, Buffer.from(JWT.exec(value)?.[1] ?? "", "base64url").toString());
    return claims.success ? JSON.stringify([name, claims.output.iss, claims.output.sub]) : [];
  });
  return subjects.length > 0 ? hash("sha256", subjects.sort().join(), "base64url") : undefined;
}

/** Whether a credential may go on with what was begun under `subject`. */
export function isFor(subject: string | undefined, credential: Credential | undefined): boolean {
  return subject === undefined || subject === subjectOf(credential);
}

/** Whether `next` may be `earlier` after a refresh. */
export function maySucceed(earlier: Credential | undefined, next: Credential): boolean {
  return earlier?.key === next.key || isFor(subjectOf(earlier), next);
}
