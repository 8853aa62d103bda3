// What becomes of ids, bytes, errors and cancellations on their way through the bridge.

import assert from "node:assert/strict";
import { once } from "node:events";
import { request } from "node:http";
import type { Wire } from "../../servers/conformance/fixture.ts";
import { gaugeReaches } from "../../support/fleet.ts";
import { MODERN } from "../../support/modern-client.ts";
import { accept, questionsOf, retryOf } from "../../support/questions.ts";
import { scenes, textOf } from "../../support/scenes.ts";
import { openSession } from "../../support/session-client.ts";

const MIB = 1024 * 1024;
/** Parsing and rebuilding would change each of its members. */
const FRAGILE = '{"z":9007199254740993,"10":1.10,"2":1e400,"a":"\\u00e9 é 😀 \u2028 \\ud800","e":-0}';
const META = `"_meta":{"io.modelcontextprotocol/protocolVersion":"${MODERN}","io.modelcontextprotocol/clientCapabilities":{"elicitation":{}}}`;
const PLAIN = { capabilities: {} };

const callOf = (members: string, id = "1") =>
  `{"jsonrpc":"2.0","id":${id},"method":"tools/call","params":{"name":"job",${members}}}`;
const holds = (text: string, part: string) => assert.ok(text.includes(part), `${part} is not in ${text}`);

scenes("messages", { limits: { responseBytes: 12 * MIB } }, (scene) => {
  for (const era of ["legacy", "modern"] as const) {
    for (const over of ["stdio", "http"] as const) {
      scene(
        `arguments, results and errors of a ${era} server on ${over} keep their bytes, for both eras`,
        { era, over },
        async ({ client, server, url }) => {
          const old = await openSession(url);
          const senders = [
            () =>
              client.request(
                "tools/call",
                { name: "job" },
                { body: callOf(`"arguments":${FRAGILE},${META}`) },
              ),
            async () => (await old.post(callOf(`"arguments":${FRAGILE}`))).done,
          ];
          for (const send of senders) {
            const succeeding = send();
            const call = await server.next("job");
            holds(call.line, `"arguments":${FRAGILE}`);
            call.replyRaw(`{"content":[],"structuredContent":${FRAGILE}}`);
            holds((await succeeding).text, `"structuredContent":${FRAGILE}`);

            const failing = send();
            const { id, write } = await server.next("job");
            const error = `"error":{"code":-31999,"data":${FRAGILE},"message":"Nö"}`;
            write(`{"jsonrpc":"2.0","id":${id},${error}}`, true);
            holds((await failing).text, error);
          }
        },
      );
    }
  }

  scene(
    "a question and its answer keep their bytes, and line breaks do not break framing",
    async ({ client, server }) => {
      const send = (members: string) =>
        client.request("tools/call", { name: "job" }, { body: callOf(`\r\n${members}\n${META}`) });
      const parking = send("");
      const call = await server.next("job");
      call.write(
        `{"jsonrpc":"2.0","id":7,"method":"elicitation/create","params":{"message":"?","requestedSchema":${FRAGILE}}}`,
      );
      const parked = await parking;
      holds(parked.text, `"requestedSchema":${FRAGILE}`);
      const finishing = send(
        `"requestState":"${parked.result.requestState}","inputResponses":{"1":{\n"action":"accept","content":${FRAGILE}}},`,
      );
      holds((await server.next(({ result }) => result?.action)).line, `"content":${FRAGILE}`);
      call.say("done");
      assert.equal(textOf(await finishing), "done");
    },
  );

  scene("each reply finds its request, under the id as it was sent", async ({ client, server }) => {
    const ids = ["0", "1", '"1"', "1", '""', "-1", "9007199254740993", '"\\u00e9"'];
    const replies = ids.map((id, at) =>
      client.request(
        "tools/call",
        { name: "job" },
        { body: callOf(`"arguments":{"at":${at}},${META.replace('"elicitation":{}', "")}`, id) },
      ),
    );
    const calls: Wire[] = [];
    for (const _id of ids) calls.unshift(await server.next("job"));
    for (const call of calls) call.say(String(call.params.arguments.at));
    for (const [at, exchange] of (await Promise.all(replies)).entries()) {
      holds(exchange.text, `"id":${ids[at]},`);
      assert.equal(textOf(exchange), String(at));
    }
  });

  scene("a server's request may have the id of the call that it belongs to", async ({ client, server }) => {
    const parking = client.request("tools/call", { name: "job" });
    const call = await server.next("job");
    const question = call.elicit("Same id", call.id);
    const finishing = client.request("tools/call", retryOf({ name: "job" }, await parking, "yes"));
    assert.deepEqual((await question.answer).result, accept("yes"));
    call.say("done");
    assert.equal(textOf(await finishing), "done");
  });

  for (const [era, over] of [
    ["legacy", "stdio"],
    ["modern", "stdio"],
    ["legacy", "http"],
  ] as const) {
    scene(
      `a client that leaves cancels its call to a ${era} server on ${over}, under the mapped id`,
      { era, over },
      async ({ client, server }) => {
        const leave = new AbortController();
        const leaving = client.callTool("job", {}, { ...PLAIN, id: "mine", signal: leave.signal });
        const call = await server.next("job");
        const staying = client.callTool("job", {}, { ...PLAIN, id: "mine" });
        const other = await server.next("job");
        leave.abort();
        await assert.rejects(leaving);
        assert.equal((await server.next("notifications/cancelled")).params.requestId, call.id);
        call.say("too late");
        other.say("stayed");
        assert.equal(textOf(await staying), "stayed");
      },
    );
  }

  scene("a client that leaves in the middle of its body runs nothing", async ({ client, server, url }) => {
    const body = callOf(META);
    const headers = {
      "content-type": "application/json",
      "content-length": body.length + 1,
      expect: "100-continue",
      "mcp-protocol-version": MODERN,
      "mcp-method": "tools/call",
      "mcp-name": "job",
    };
    const outgoing = request(url, { method: "POST", headers }).on("error", () => {});
    await once(outgoing, "continue");
    await new Promise((resolve) => outgoing.write(body, resolve));
    outgoing.destroy();
    assert.equal(textOf(await client.callTool("where")), "legacy 0");
    assert.deepEqual(server.seen("job"), []);
  });

  scene(
    "a result of 10 MiB arrives, and one over the limit fails that call only",
    async ({ client, server }) => {
      const start = async () => ({
        reply: client.callTool("job", {}, PLAIN),
        call: await server.next("job"),
      });
      const [over, large] = [await start(), await start()];
      over.call.say("x".repeat(13 * MIB));
      large.call.say("é".repeat(5 * MIB));
      const { error } = await over.reply;
      assert.deepEqual([error.code, error.data.reason], [-32603, "response_too_large"]);
      assert.ok(textOf(await large.reply) === "é".repeat(5 * MIB));
      assert.equal(textOf(await client.callTool("where", {}, PLAIN)), "legacy 0");
    },
  );

  for (const over of ["stdio", "http"] as const) {
    scene(
      `a large result on ${over} keeps its bytes for both eras, and a broken one fails its call only`,
      { over },
      async ({ client, server, url }) => {
        const old = await openSession(url);
        const rows = `"structuredContent":{"rows":[${Array(3000).fill(FRAGILE)}]}`;
        const senders = [
          () => client.callTool("job", {}, PLAIN),
          async () => (await old.post(callOf('"arguments":{}'))).done,
        ];
        for (const send of senders) {
          for (const result of [`{${rows},"content":[]}`, `{"_meta":{"k":1},${rows},\r"content":[]}`]) {
            const reply = send();
            (await server.next("job")).replyRaw(over === "http" ? result.replace("\r", "") : result);
            assert.ok((await reply).text.includes(`${rows},"content":[]`));
          }
          const reply = send();
          (await server.next("job")).replyRaw(`{${rows.slice(0, -2)}}}`);
          holds((await reply).text, '"reason":"upstream_invalid"');
        }
      },
    );

    scene(
      `modern to modern passes untouched on ${over}, requestState included`,
      { era: "modern", over },
      async ({ client, server }) => {
        const asking =
          '{"resultType":"input_required","novel":1.10,"requestState":"opaque é","inputRequests":{"k":{"method":"roots/list"}}}';
        const done = '{"content":[],"resultType":"complete"}';
        const retry = '"requestState":"opaque é","inputResponses":{"k":{"roots":[]}},';
        for (const [members, result] of [
          ["", asking],
          [retry, done],
        ]) {
          const sending = client.request(
            "tools/call",
            { name: "job" },
            { body: callOf(`${members}${META}`) },
          );
          const call = await server.next("job");
          holds(call.line, `"params":{"name":"job",${members}${META}}`);
          call.replyRaw(result);
          holds((await sending).text, `"result":${result}`);
        }
      },
    );

    scene(
      `a modern server's listen on ${over} crosses under the client's id`,
      { era: "modern", over },
      async ({ client, server }) => {
        const key = "io.modelcontextprotocol/subscriptionId";
        const listening = client.listen({ toolsListChanged: true, novel: true }, { id: "mine" });
        const { id, params, notify, left } = await server.next("subscriptions/listen");
        notify("subscriptions/acknowledged", { notifications: params.notifications, _meta: { [key]: id } });
        notify("tools/list_changed", { _meta: { [key]: id } });
        const listen = await listening;
        assert.deepEqual(listen.acknowledged.params.notifications, { toolsListChanged: true, novel: true });
        assert.deepEqual((await listen.next("notifications/tools/list_changed")).params, {
          _meta: { [key]: "mine" },
        });
        listen.close();
        await (left ?? server.next((message) => message.params?.requestId === id));
      },
    );
  }
});

scenes("calls that take turns", {}, (scene) => {
  scene(
    "one that is cancelled while it waits never runs, and a running one's cancellation passes those that wait",
    { settings: { asks: ["job"] } },
    async ({ client, server, bridge }) => {
      let inFlight = 0;
      async function start(label: string) {
        const leave = new AbortController();
        const reply = client.callTool("job", { label }, { signal: leave.signal });
        await gaugeReaches(bridge, "calls", ++inFlight);
        async function cancel() {
          leave.abort();
          await assert.rejects(reply);
          await gaugeReaches(bridge, "calls", --inFlight);
        }
        return { reply, cancel };
      }
      const labels = () => server.seen("job").map(({ params }) => params.arguments.label);

      const running = await start("running");
      const first = await server.next("job");
      // A turn ends by itself after five seconds, so these keep the rest waiting on a slow machine too.
      const ahead = ["a", "b", "c", "d"];
      const waiting: Wire[] = [];
      for (const label of ahead) waiting.push(await start(label));
      const doomed = await start("doomed");
      waiting.push(await start("last"));

      await doomed.cancel();
      await running.cancel();
      assert.equal((await server.next("notifications/cancelled")).params.requestId, first.id);
      assert.ok(!labels().includes("last"));

      first.say("too late");
      for (const { reply } of waiting) {
        (await server.next("job")).say("done");
        assert.equal(textOf(await reply), "done");
      }
      assert.deepEqual(labels(), ["running", ...ahead, "last"]);
      assert.equal(server.seen("notifications/cancelled").length, 1);
    },
  );
});

scenes("a call that outlasts callMs", { timeouts: { callMs: 3000 } }, (scene) => {
  scene(
    "fails with the setting's name, and is cancelled; time spent parked does not count",
    async ({ client, server }) => {
      await server.started.first(Boolean, "the start");
      await client.request("server/discover");
      const parked = await client.request("tools/call", { name: "ask" });
      questionsOf(parked);
      const { error } = await client.callTool("job");
      assert.deepEqual(error.data, { reason: "timeout", retryable: false });
      assert.match(error.message, /callMs/);
      assert.equal(
        (await server.next("notifications/cancelled")).params.requestId,
        (await server.next("job")).id,
      );
      assert.equal(
        textOf(await client.request("tools/call", retryOf({ name: "ask" }, parked, "late"))),
        "late",
      );
    },
  );
});
