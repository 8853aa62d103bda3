import type { AuthSettings } from "../config/settings.ts";
import { VERSION } from "../config/version.ts";
import { printableJson } from "../telemetry/readable.ts";
import { table } from "./table.ts";

const EVERY_INTERFACE = /(?<=^http:\/\/)(?:0\.0\.0\.0|\[::\])(?=[:/]|$)/;

/** What a person at a terminal needs in order to connect a client. It shows no credential. */
export function banner(
  urls: readonly [name: string, url: string][],
  admin: string,
  auth: AuthSettings,
  toPaste = urls,
): string {
  const headers = headersFor(auth);
  const entries = toPaste.map(([name, url]) => {
    const entry = { type: "http", url: url.replace(EVERY_INTERFACE, "127.0.0.1"), headers };
    const json = `${JSON.stringify(name)}: ${JSON.stringify(entry, undefined, 1).replace(/\n */g, " ")}`;
    return printableJson(json);
  });
  return `
mcp-bridge ${VERSION} is listening.

${table(urls, "  ")}

See what it is doing at ${admin}/ui.
Health and metrics are at ${admin}/readyz and ${admin}/metrics.
Paste this into a client's configuration:

  {
    "mcpServers": {
      ${entries.join(",\n      ")}
    }
  }

`;
}

/** With JWTs a client finds out for itself how to log in. */
function headersFor({ tokens, jwt, callerHeader, anonymous }: AuthSettings): object | undefined {
  if (anonymous || jwt) return undefined;
  if (Object.keys(tokens).length > 0) return { Authorization: "Bearer YOUR_TOKEN" };
  return callerHeader ? { [callerHeader]: "YOUR_NAME" } : undefined;
}
