// A real browser, which can reach only this machine.

import { chromium } from "playwright-core";
import { provision } from "./provision.ts";

export async function startBrowser() {
  const browser = await chromium.launch({
    executablePath: await provision("chromium", { debian: "chromium" }),
    args: [
      "--no-proxy-server",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    ],
  });
  return {
    /** A tab with cookies of its own, as another person's would have. */
    async newPerson() {
      const page = await browser.newPage();
      page.setDefaultTimeout(60_000);
      return page;
    },
    close: () => browser.close(),
  };
}
