/** One revision or more, newest first. */
export type Revisions = readonly [string, ...string[]];

/** The stateless revisions. What differs between them belongs in `atRevision`. */
export const MODERN: Revisions = ["2026-07-28"];
export const LATEST_LEGACY = "2025-11-25";

export type Era = "modern" | "legacy";

/** What a legacy revision has, where the revisions differ. */
export interface Features {
  readonly batches: boolean;
  readonly audio: boolean;
  /** The capability. The method is older. */
  readonly completions: boolean;
  readonly resourceLinks: boolean;
  readonly structuredContent: boolean;
  readonly elicitation: boolean;
  readonly urlElicitation: boolean;
  /** A form's choices may be titled with `oneOf`, and several may be picked. */
  readonly richChoices: boolean;
  /** With it came `sampling.context`, and messages of several content blocks. */
  readonly samplingTools: boolean;
  readonly tasks: boolean;
  /** An SSE stream may open with an event that has an id and no data. Older clients choke on it. */
  readonly primingEvents: boolean;
}

const ORIGINAL: Features = {
  batches: false,
  audio: false,
  completions: false,
  resourceLinks: false,
  structuredContent: false,
  elicitation: false,
  urlElicitation: false,
  richChoices: false,
  samplingTools: false,
  tasks: false,
  primingEvents: false,
};
const JUNE_2025 = {
  ...ORIGINAL,
  audio: true,
  completions: true,
  resourceLinks: true,
  structuredContent: true,
  elicitation: true,
};

export const LEGACY = {
  "2025-11-25": {
    ...JUNE_2025,
    urlElicitation: true,
    richChoices: true,
    samplingTools: true,
    tasks: true,
    primingEvents: true,
  },
  "2025-06-18": JUNE_2025,
  "2025-03-26": { ...ORIGINAL, audio: true, completions: true, batches: true },
  "2024-11-05": ORIGINAL,
} as const satisfies Record<string, Features>;

export type LegacyRevision = keyof typeof LEGACY;

export function isModernRevision(revision: unknown): revision is string {
  return MODERN.includes(revision as string);
}

export function isLegacyRevision(revision: string | undefined): revision is LegacyRevision {
  return revision !== undefined && Object.hasOwn(LEGACY, revision);
}

/** The revision that answers an `initialize`: the client's own if it is known, or else the latest. */
export function negotiate(requested: string | undefined): LegacyRevision {
  return isLegacyRevision(requested) ? requested : LATEST_LEGACY;
}
