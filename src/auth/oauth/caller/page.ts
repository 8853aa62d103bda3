// What a person's browser is shown during a login: plain pages, with no script.

import type { ServerResponse } from "node:http";

const HEADERS = {
  "cache-control": "no-store",
  "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
  // With no-referrer, a browser would send the form with "Origin: null".
  "referrer-policy": "same-origin",
  "x-content-type-options": "nosniff",
};
const STYLE =
  ":root{color-scheme:light dark}body{font:1rem/1.5 system-ui;max-width:36rem;margin:4rem auto;padding:0 1rem}";
const TOKEN_FORM = `<form method="post">
<label>Token <input name="token" type="password" autocomplete="off" required autofocus></label>
<button>Continue</button>
</form>`;

export type Page = (
  | { readonly status: number; readonly title: string; readonly text: string; readonly asksToken?: boolean }
  | { readonly redirect: URL }
) & { readonly cookie?: string };

export function sendPage(response: ServerResponse, page: Page): void {
  const headers = { ...HEADERS, ...(page.cookie && { "set-cookie": page.cookie }) };
  if ("redirect" in page) {
    response.writeHead(303, { ...headers, location: page.redirect.href }).end();
    return;
  }
  const title = escaped(page.title);
  response
    .writeHead(page.status, { ...headers, "content-type": "text/html; charset=utf-8" })
    .end(`<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<title>${title} - mcp-bridge</title>
<style>${STYLE}</style>
<h1>${title}</h1>
<p>${escaped(page.text)}</p>
${page.asksToken ? TOKEN_FORM : ""}
</html>
`);
}

function escaped(text: string): string {
  return text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}
