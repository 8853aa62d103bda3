import { BoundedMap } from "../runtime/collections.ts";
import { missingCapability } from "./errors.ts";
import { canonical, detached, encode, fromJson, isRecord, type Json } from "./json/bytes.ts";
import { TASKS_EXTENSION } from "./meta.ts";

/** A request's client capabilities, normalised: equal capabilities give an equal `json`. */
export interface Profile {
  readonly json: Json;
  readonly capabilities: Readonly<Record<string, unknown>>;
  readonly form: boolean;
  readonly url: boolean;
  readonly sampling: boolean;
  readonly samplingTools: boolean;
  /** It takes elicitation or sampling, so a call of its may ask. */
  readonly askable: boolean;
  readonly roots: boolean;
  readonly tasks: boolean;
}

export const NO_CAPABILITIES = normalise({});

// Clients send the same few capabilities with every request.
const known = new BoundedMap<Json, Profile>(256);
const MAX_KNOWN_BYTES = 4096;

/** The profile for the bytes of a capabilities object. */
export function profileOf(json: Json): Profile {
  let profile = known.get(json);
  if (profile) return profile;
  const value = fromJson(json);
  profile = normalise(isRecord(value) ? value : {});
  if (json.length <= MAX_KNOWN_BYTES) known.set(detached(json), profile);
  return profile;
}

export function requireTasks({ tasks }: Profile): void {
  if (!tasks) throw missingCapability({ extensions: { [TASKS_EXTENSION]: {} } });
}

export function normalise(declared: Readonly<Record<string, unknown>>): Profile {
  const capabilities = { ...declared };
  for (const key of ["elicitation", "sampling", "roots", "extensions", "experimental"]) {
    if (!isRecord(capabilities[key])) delete capabilities[key];
  }
  for (const key of ["extensions", "experimental"]) {
    if (Object.keys(capabilities[key] ?? {}).length === 0) delete capabilities[key];
  }
  const { elicitation, sampling, extensions } = capabilities;
  // An elicitation capability that names no mode means form mode.
  if (isRecord(elicitation) && !elicitation.url) capabilities.elicitation = { form: {}, ...elicitation };
  if (capabilities.roots) capabilities.roots = {};
  return {
    json: encode(canonical(capabilities)) as Json,
    capabilities,
    form: isRecord(elicitation) && (!elicitation.url || isRecord(elicitation.form)),
    url: isRecord(elicitation) && isRecord(elicitation.url),
    sampling: sampling !== undefined,
    samplingTools: isRecord(sampling) && isRecord(sampling.tools),
    askable: elicitation !== undefined || sampling !== undefined,
    roots: capabilities.roots !== undefined,
    tasks: isRecord(extensions) && isRecord(extensions[TASKS_EXTENSION]),
  };
}
