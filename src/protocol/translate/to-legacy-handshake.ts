/** `initialize` from `server/discover`. Neither side is told of a capability that the revision lacks. */

import { toJson } from "../json/bytes.ts";
import { Fields } from "../json/fields.ts";
import { EVENTS_EXTENSION, Meta, TASKS_EXTENSION } from "../meta.ts";
import { type Profile, profileOf } from "../profile.ts";
import { type Features, LEGACY, type LegacyRevision } from "../revisions.ts";
import { announcedLists, type ChangingList, offersSubscriptions } from "../subscriptions.ts";
import { legacyResult } from "./to-legacy.ts";

const LEGACY_TASKS = toJson({ list: {}, cancel: {}, requests: { tools: { call: {} } } });

/** What a server offers, as far as a session has to remember it. */
export interface Offer {
  readonly logging: boolean;
  readonly subscribe: boolean;
  /** The lists whose changes it announces. */
  readonly changing: readonly ChangingList[];
  /** It may answer with a task, and the client's revision has tasks too. */
  readonly tasks: boolean;
}

/** A legacy client's capabilities, with the tasks extension, since the bridge can always poll for it. */
export function modernProfile(declared: Fields, features: Features): Profile {
  const elicitation = features.elicitation ? declared.object("elicitation") : undefined;
  const sampling = declared.object("sampling");
  const extensions = declared.object("extensions") ?? Fields.EMPTY;
  const capabilities = declared.with({
    tasks: undefined,
    elicitation: features.urlElicitation ? elicitation : elicitation?.with({ url: undefined }),
    sampling: features.samplingTools ? sampling : sampling?.with({ tools: undefined, context: undefined }),
    extensions: extensions.with({ [TASKS_EXTENSION]: Fields.EMPTY }),
  });
  return profileOf(capabilities.json);
}

export function offerOf(discovered: Fields, features: Features): Offer {
  const capabilities = capabilitiesOf(discovered);
  return {
    logging: capabilities.has("logging"),
    subscribe: offersSubscriptions(discovered),
    changing: announcedLists(discovered),
    tasks: features.tasks && capabilities.object("extensions")?.has(TASKS_EXTENSION) === true,
  };
}

export function initializeResult(discovered: Fields, revision: LegacyRevision, server: string): Fields {
  const features = LEGACY[revision];
  const capabilities = capabilitiesOf(discovered);
  // These two exist in the modern era only.
  const extensions = capabilities
    .object("extensions")
    ?.with({ [TASKS_EXTENSION]: undefined, [EVENTS_EXTENSION]: undefined });
  const info = discovered.meta.object(Meta.serverInfo) ?? Fields.EMPTY;
  return legacyResult("server/discover", discovered, features).with({
    supportedVersions: undefined,
    protocolVersion: toJson(revision),
    capabilities: capabilities.with({
      completions: features.completions ? capabilities.get("completions") : undefined,
      extensions: extensions?.size ? extensions : undefined,
      // The bridge runs legacy tasks itself, whatever the server does.
      tasks: features.tasks && capabilities.has("tools") ? LEGACY_TASKS : undefined,
    }),
    // Optional for a modern server, and required of a legacy one.
    serverInfo: info.with({
      name: info.get("name") ?? toJson(server),
      version: info.get("version") ?? toJson("unknown"),
    }),
  });
}

function capabilitiesOf(discovered: Fields): Fields {
  return discovered.object("capabilities") ?? Fields.EMPTY;
}
