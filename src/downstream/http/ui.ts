/** Serves the page at /ui: a shell and its files, which hold no data, and the data, which is for admins. */

import { hash } from "node:crypto";
import { readdir, readFile } from "node:fs/promises";
import type { IncomingMessage, ServerResponse } from "node:http";
import { extname } from "node:path";
import type { Authenticator } from "../../auth/inbound/authenticator.ts";
import { PACKAGE } from "../../config/version.ts";
import { BridgeError } from "../../protocol/errors.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import type { Focus, Overview } from "../../telemetry/activity/overview.ts";
import { requireAdmin, type Status } from "./admin.ts";
import type { HttpResponder } from "./responder.ts";

const OWN_FILES = new URL("dist/page/", PACKAGE);
/** What the page imports by name, and the package's file for each. */
const MODULES = {
  preact: "preact",
  "preact/hooks": "preact/hooks",
  "preact/jsx-runtime": "preact/jsx-runtime",
  uplot: "uplot/dist/uPlot.esm.js",
};
const TYPES: Readonly<Record<string, string>> = {
  ".js": "text/javascript",
  ".css": "text/css",
  ".svg": "image/svg+xml",
};
const HEADERS = {
  "cache-control": "no-store",
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cross-origin-resource-policy": "same-origin",
};

/** What the page shows, and who may see it. */
export interface PageSource {
  readonly authenticator: Authenticator;
  overview(focus: Focus): Promise<Overview>;
}

/** One port's view of that. */
type UiOptions = PageSource & { readonly status: Status; readonly loopback: boolean };

/** `path` is `/ui` or lies under it. It rejects with the reason for a refusal. */
export async function serveUi(
  options: UiOptions,
  path: string,
  request: IncomingMessage,
  response: ServerResponse,
  responder: HttpResponder,
): Promise<void> {
  if (request.method !== "GET" && request.method !== "HEAD")
    throw new BridgeError("method_not_allowed", "The page is read-only", { headers: { allow: "GET, HEAD" } });
  const { pathname, searchParams } = new URL(request.url ?? "", "http://localhost");
  if (path === "/ui/data") {
    if (!isOpen(options, request))
      await requireAdmin(options.authenticator, options.status, request, responder);
    const focus = Object.fromEntries(searchParams);
    responder.send(200, [toJson(await options.overview(focus))], HEADERS);
  } else if (path === "/ui") {
    // Links are relative, since a proxy or an application may serve the bridge under a prefix.
    const { html, policy } = shell(pathname.endsWith("/") ? "./" : "./ui/");
    const headers = { "content-type": "text/html; charset=utf-8", "content-security-policy": policy };
    response.writeHead(200, { ...HEADERS, ...headers }).end(html);
  } else {
    const body = await readFile(await locate(path.slice("/ui/".length)));
    response
      .writeHead(200, { ...HEADERS, "content-type": `${TYPES[extname(path)]}; charset=utf-8` })
      .end(body);
  }
}

/** Whether only this machine's user can be asking. With authentication or `forwardHeaders`, there are other users. */
function isOpen({ authenticator, status, loopback }: UiOptions, { headers }: IncomingMessage): boolean {
  // A proxy on this machine brings visitors from elsewhere.
  const proxied = headers.forwarded !== undefined || headers["x-forwarded-for"] !== undefined;
  const forwards = [...status.endpoints.values()].some(({ forwarding }) => forwarding);
  return loopback && !proxied && !forwards && !authenticator.enabled;
}

const fileNameOf = (module: string) => `${module.replace("/", "-")}.js`;

/** Only the files that are listed can be had, so no path leads anywhere else. */
async function locate(name: string): Promise<URL> {
  const [, file] = Object.entries(MODULES).find(([module]) => fileNameOf(module) === name) ?? [];
  if (file) return new URL(import.meta.resolve(file));
  if (name === "uplot.css") return new URL(import.meta.resolve("uplot/dist/uPlot.min.css"));
  if (extname(name) in TYPES && (await readdir(OWN_FILES)).includes(name)) return new URL(name, OWN_FILES);
  throw new BridgeError("not_found", "No such path");
}

function shell(base: string): { html: string; policy: string } {
  const imports = Object.fromEntries(
    Object.keys(MODULES).map((module) => [module, base + fileNameOf(module)]),
  );
  const importMap = JSON.stringify({ imports });
  const policy = [
    "default-src 'none'",
    `script-src 'self' 'sha256-${hash("sha256", importMap, "base64")}'`,
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ];
  const html = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>mcp-bridge</title>
<link rel="icon" href="${base}icon.svg">
<link rel="stylesheet" href="${base}uplot.css">
<link rel="stylesheet" href="${base}style.css">
<script type="importmap">${importMap}</script>
<script type="module" src="${base}main.js"></script>
<body></body>
</html>
`;
  return { html, policy: policy.join("; ") };
}
