// Stands in for the web services behind the servers. A sandbox has its own network, so the port is free.
import { once } from "node:events";
import { createServer } from "node:http";

export const MOCK = new URL("http://127.0.0.1:8700");

/** Every reply holds this, so a result that holds it too shows that the call got through. */
export const MARK = "Zoë ✓";

const named = { id: "1", slug: "one", name: MARK };
const REPLIES: [path: RegExp, body: unknown][] = [
  [/organizations\/?$/, [named]],
  [/scrape$/, { success: true, data: { markdown: MARK } }],
  [/pods$/, { kind: "PodList", apiVersion: "v1", items: [{ metadata: { name: MARK } }] }],
  [/^/, named],
];

export async function startMockApi(): Promise<void> {
  const server = createServer((request, response) => {
    const { pathname } = new URL(request.url ?? "", MOCK);
    response.setHeader("content-type", "application/json; charset=utf-8");
    response.end(JSON.stringify(REPLIES.find(([path]) => path.test(pathname))?.[1]));
  });
  await once(server.listen(Number(MOCK.port), MOCK.hostname).unref(), "listening");
}
