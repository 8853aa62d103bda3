// What servers and providers publish and answer, read leniently: only what the bridge uses must be right.

import * as v from "valibot";
import { isRecord } from "../../../protocol/json/bytes.ts";

/** A member that is null, empty or of another type counts as missing. */
const maybe = <S extends v.GenericSchema>(schema: S) => v.fallback(v.optional(schema), undefined);

const word = v.pipe(v.string(), v.nonEmpty());
const words = v.array(v.string());
const url = v.pipe(v.string(), v.url());

/** RFC 9728. GitLab lists several resources. */
export const ResourceMetadata = v.object({
  resource: v.union([word, v.pipe(words, v.nonEmpty())]),
  authorization_servers: maybe(v.array(url)),
  scopes_supported: maybe(words),
});

/** RFC 8414 and OpenID Connect Discovery. */
export const ProviderMetadata = v.object({
  issuer: word,
  token_endpoint: url,
  authorization_endpoint: maybe(url),
  registration_endpoint: maybe(url),
  revocation_endpoint: maybe(url),
  scopes_supported: maybe(words),
  code_challenge_methods_supported: maybe(words),
  token_endpoint_auth_methods_supported: maybe(words),
  client_id_metadata_document_supported: maybe(v.boolean()),
  authorization_response_iss_parameter_supported: maybe(v.boolean()),
});
export type ProviderMetadata = v.InferOutput<typeof ProviderMetadata>;

/** RFC 7591, section 3.2.1. */
export const Registration = v.object({
  client_id: word,
  client_secret: maybe(word),
  token_endpoint_auth_method: maybe(word),
});

/** RFC 6749, section 5.1. Entra gives `expires_in` as text, and Twitch `scope` as a list. */
export const Tokens = v.object({
  access_token: word,
  refresh_token: maybe(word),
  expires_in: maybe(v.pipe(v.union([v.number(), word]), v.transform(Number), v.finite())),
  scope: maybe(
    v.union([
      word,
      v.pipe(
        words,
        v.transform((scopes) => scopes.join(" ")),
      ),
    ]),
  ),
});

/** RFC 6749, sections 4.1.2.1 and 5.2. */
export const ErrorAnswer = v.object({ error: word, error_description: maybe(word) });
export type ErrorAnswer = v.InferOutput<typeof ErrorAnswer>;

/** The body's members. Older providers answer with a form, whatever they are asked for. */
export async function readDocument(response: Response): Promise<Record<string, unknown>> {
  const text = await response.text();
  const json = v.safeParse(v.pipe(v.string(), v.parseJson()), text);
  return json.success && isRecord(json.output) ? json.output : Object.fromEntries(new URLSearchParams(text));
}

/** The members as that kind of document, if they are one. */
export function read<S extends v.GenericSchema>(schema: S, members: unknown): v.InferOutput<S> | undefined {
  const result = v.safeParse(schema, members);
  return result.success ? result.output : undefined;
}
