// Has a legacy server put every kind of question to modern clients. No direct connection can do that, so the
// outcomes are asserted and not compared.

import assert from "node:assert/strict";
import type { Wire } from "../../test/servers/conformance/fixture.ts";
import { callWhileParked, interviewAtOnce, parrot } from "../../test/support/interviews.ts";
import { ALL_CAPABILITIES, connectOfficialClient, modernClient } from "../../test/support/modern-client.ts";
import { textOf } from "../../test/support/scenes.ts";
import { throughBridge } from "./compare.ts";
import type { Command } from "./peer.ts";

/** Each check gets a bridge of its own, so that it meets a server about which nothing has been learnt. */
export async function tryInterviews(server: Command): Promise<void> {
  const checks = [
    answerEachKind,
    cancelAndGoOn,
    (url: string) => interviewAtOnce(url, 200),
    (url: string) => callWhileParked(url, 50),
  ];
  for (const check of checks) {
    const visit = ({ url }: Wire) => check(url).then(() => ({}));
    const { processes } = await throughBridge(server, visit, { settings: { roots: "client" } });
    assert.deepEqual(processes, []);
  }
}

/** A form, a sampling, the roots and both kinds of URL question, with the official client. */
async function answerEachKind(url: string): Promise<void> {
  const client: Wire = await connectOfficialClient(url, {
    capabilities: ALL_CAPABILITIES,
    prepare(client: Wire) {
      client.setRequestHandler("elicitation/create", (question: Wire) =>
        question.params.url ? { action: "accept" } : parrot(question),
      );
      client.setRequestHandler("sampling/createMessage", parrot);
      client.setRequestHandler("roots/list", () => ({ roots: [{ uri: "file:///mine" }] }));
    },
  });
  const call = async (name: string, args = {}) =>
    (await client.callTool({ name, arguments: args })).content[0].text;
  assert.equal(await call("interview", { who: "Zoë" }), "Zoë: first Zoë, second Zoë");
  assert.equal(await call("roots"), "file:///mine");
  assert.equal(await call("visit", { url: "https://example.test/look" }), "accept");
  assert.equal(await call("pay", { url: "https://example.test/login" }), "paid");
  await client.close();
}

/** Progress and log messages reach their call, and the process outlives a call that is cancelled. */
async function cancelAndGoOn(url: string): Promise<void> {
  const client = modernClient(url);
  const pid = textOf(await client.callTool("pid"));
  const hanging = await client.open("tools/call", { name: "hang" }, { meta: { progressToken: 1 } });
  await hanging.next("notifications/progress");
  hanging.close();

  const meta = { progressToken: "p", "io.modelcontextprotocol/logLevel": "info" };
  const { notifications } = await client.callTool("work", {}, { meta });
  assert.deepEqual(
    notifications.map(({ params }) => params.progressToken ?? params.data),
    ["p", "halfway"],
  );
  assert.equal(textOf(await client.callTool("pid")), pid);
}
