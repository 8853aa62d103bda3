import { matchesGlob } from "../runtime/glob.ts";
import type { Blame } from "./error.ts";
import type { Settings } from "./settings.ts";
import { nearest } from "./spelling.ts";

/** Throws for a rule that names no server, and warns of one that can have no effect. `names` include disabled servers. */
export function checkAccess(
  { access = [], auth, merged }: Pick<Settings, "access" | "auth" | "merged">,
  names: readonly string[],
  blame: Blame,
  warn: (sentence: string) => void,
): void {
  access.forEach(({ servers, claims }, rule) => {
    if (claims && !auth.jwt)
      warn(blame(["access", rule, "claims"], "can match nobody without auth.jwt").message);
    servers.forEach((glob, at) => {
      if (names.some((name) => matchesGlob(glob, name))) return;
      const fault = (problem: string) => blame(["access", rule, "servers", at], problem);
      const meant = nearest(glob, names);
      if (/[*?]/.test(glob)) warn(fault("matches no server").message);
      else if (Object.hasOwn(merged, glob)) throw fault("names a merged endpoint; name its servers");
      else throw fault(`names no server${meant ? `; did you mean ${JSON.stringify(meant)}?` : ""}`);
    });
  });
}
