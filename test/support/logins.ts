// What the tests of callers' own logins have in common.

import { CookieJar } from "tough-cookie";
import { runBridge } from "../cli/rig.ts";
import { startRoundRobin } from "./round-robin.ts";

/** A balancer whose origin is known before the bridges are, since they need it as their `publicUrl`. */
export async function startFront(replicas: number) {
  const targets = Array<string>(replicas).fill("http://127.0.0.1/mcp");
  const balancer = await startRoundRobin(targets);
  return {
    ...balancer,
    origin: new URL(balancer.url).origin,
    leadTo: (bridges: { url?: string }[]) =>
      targets.splice(0, replicas, ...bridges.map(({ url }) => String(url))),
  };
}

/** A browser without a screen: it keeps cookies, and follows redirects unless `stopAt` is in their address. */
export function cookieBrowser(headers: Record<string, string> = {}) {
  const jar = new CookieJar();
  async function open(url: string, { stopAt, ...init }: RequestInit & { stopAt?: string } = {}) {
    const cookie = await jar.getCookieString(url);
    const response = await fetch(url, {
      ...init,
      redirect: "manual",
      headers: { cookie, ...headers, ...init.headers },
    });
    for (const line of response.headers.getSetCookie()) await jar.setCookie(line, url);
    const location = response.headers.get("location");
    const html = await response.text();
    if (location && !(stopAt && location.includes(stopAt)))
      return open(new URL(location, url).href, { stopAt });
    return {
      url,
      status: response.status,
      headers: response.headers,
      location,
      html,
      title: html.match(/<h1>(.*)<\/h1>/)?.[1],
    };
  }
  const enter = (url: string, token: string, init = {}) =>
    open(url, { method: "POST", body: new URLSearchParams({ token }), ...init });
  return { open, enter };
}

export async function runLogout(configFile: string, args: string[] = [], env = {}) {
  const { code, stdout, stderr } = await runBridge(["logout", "--config", configFile, ...args], { env });
  return { code, output: stdout + stderr };
}
