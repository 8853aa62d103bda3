// What crosses a merged endpoint, and to which server.

import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { scrape } from "../../support/fleet.ts";
import { legacySession } from "../../support/legacy-session.ts";
import { MODERN_META, modernClient } from "../../support/modern-client.ts";
import { answer, connect, ERAS, merged, SOON, said } from "./rig.ts";

const resource = (uri) => ({ uri, name: uri });
const named = (...names) => names.map((name) => ({ name }));

for (const era of ERAS) {
  describe(`a ${era} client of a merged endpoint`, { concurrency: 2 }, () => {
    test("gets each server's tools, in its own era, with questions, policy and metrics", SOON, async (t) => {
      const { bridge } = await merged(t, {
        old: { settings: { tools: { deny: ["secret"] } }, tools: named("where", "ask", "secret") },
        both: { era: "both", settings: { prefix: "b_" } },
        new: { era: "modern", tools: named("where") },
      });
      const client = await connect(t, era, bridge.url);
      assert.deepEqual(await client.tools(), ["old__where", "old__ask", "b_where", "b_ask", "new__where"]);
      assert.match(said(await client.call("old__where")), /^legacy/);
      assert.match(said(await client.call("b_where")), new RegExp(`^${era}`));
      assert.match(said(await client.call("new__where")), /^modern/);
      assert.equal(said(await client.call("old__ask")), "yes");
      for (const name of ["old__secret", "nobody__where"])
        assert.match((await client.call(name)).error.message, /^Unknown tool/);

      const sum = await scrape(bridge);
      const calls = ["old", "both", "new", "*"].map((name) =>
        sum("requests_total", `server="${name}",method="tools/call"`),
      );
      assert.deepEqual(calls, [era === "modern" ? 4 : 3, 1, 1, 1]);
      assert.equal(sum("requests_total", 'method="tools/list"'), 1);
    });

    test("gets plain names of 60 characters at most, and neither of two equal ones", SOON, async (t) => {
      const long = "x".repeat(70);
      const echo = { "tools/call": (call) => call.say(call.params.name) };
      const { bridge } = await merged(t, {
        "my files": { tools: named("read.all", `${long}1`, `${long}2`), on: echo },
        a: { settings: { prefix: "" }, tools: named("same", "own"), on: echo },
        b: { settings: { prefix: "" }, tools: named("same"), on: echo },
      });
      const client = await connect(t, era, bridge.url);
      const tools = await client.tools();
      for (const name of tools) assert.match(name, /^[\w-]{1,60}$/);
      assert.equal(tools[0], "my_files__read_all");
      const reached = await Promise.all(tools.map(async (name) => said(await client.call(name))));
      assert.deepEqual(reached, ["read.all", `${long}1`, `${long}2`, "own"]);
      assert.equal((await client.call("same")).error.code, -32602);
      assert.deepEqual((await bridge.waitForLog(({ msg }) => /stand twice/.test(msg))).tools, {
        same: ["a", "b"],
      });
    });

    test("gets its arguments and its result byte for byte", SOON, async (t) => {
      const exact = '{"big":9007199254740993,"z":1.10,"a":"\\u00e9"}';
      const on = { "tools/call": (call) => call.replyRaw(`{"content":[],"structuredContent":${exact}}`) };
      const { bridge, servers } = await merged(t, { a: { on }, b: {} });
      const _meta = JSON.stringify(era === "modern" ? MODERN_META : {});
      const body = `{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"a__where","arguments":${exact},"_meta":${_meta}}}`;
      const session = era === "legacy" && (await legacySession("streamable", bridge.url));
      const reply = session
        ? await text(await session.http("POST", body))
        : (await modernClient(bridge.url).callTool("a__where", {}, { body })).text;
      assert.ok(reply.includes(exact), reply);
      assert.ok(servers.a.seen("where")[0].line.includes(exact));
    });

    test("gets prompts, completions and instructions", SOON, async (t) => {
      const on = {
        "prompts/get": (get) => answer(get, { messages: [], description: get.params.name }),
        "completion/complete": (ask) =>
          answer(ask, { completion: { values: [ask.params.ref.name ?? ask.params.ref.uri] } }),
        initialize: ({ session, params, reply }) => {
          session.greeting = params;
          reply({
            ...params,
            capabilities: { prompts: {}, resources: {} },
            serverInfo: params.clientInfo,
            instructions: "Be brief.",
          });
        },
      };
      const resourceTemplates = [{ name: "t", uriTemplate: "doc://{id}" }];
      const without = { "completion/complete": (ask) => ask.fail(-32601, "Method not found") };
      const { bridge } = await merged(t, {
        a: { prompts: named("p"), resourceTemplates, on },
        b: { prompts: named("p"), on: without },
      });
      const client = await connect(t, era, bridge.url);
      assert.equal(client.about.instructions, "# a (its names begin with a__)\n\nBe brief.");
      assert.deepEqual(await client.list("prompts/list", "prompts"), ["a__p", "b__p"]);
      assert.equal((await client.request("prompts/get", { name: "a__p" })).result.description, "p");
      const complete = async (ref) =>
        (await client.request("completion/complete", { ref, argument: { name: "x", value: "" } })).result
          .completion.values;
      assert.deepEqual(await complete({ type: "ref/prompt", name: "a__p" }), ["p"]);
      assert.deepEqual(await complete({ type: "ref/resource", uri: "doc://{id}" }), ["doc://{id}"]);
      assert.deepEqual(await complete({ type: "ref/prompt", name: "b__p" }), []);
    });

    test("reads whatever was listed or linked from its own server, and from no other", SOON, async (t) => {
      const links = {
        "tools/call": (call) =>
          answer(call, { content: [{ type: "resource_link", name: "l", uri: call.params.arguments.uri }] }),
      };
      const resourceTemplates = [{ name: "t", uriTemplate: "both://item/{id}" }];
      const { bridge, servers } = await merged(t, {
        a: { resources: ["a://1", "file:///same"].map(resource), resourceTemplates, on: links },
        b: {
          era: "modern",
          resources: ["b://1", "file:///same"].map(resource),
          resourceTemplates,
          on: links,
        },
      });
      const client = await connect(t, era, bridge.url);
      const uris = await client.list("resources/list", "resources", "uri");
      assert.deepEqual(uris, ["a://1", "file://a.mcp-bridge//same", "b://1", "file://b.mcp-bridge//same"]);
      const [, template] = await client.list("resources/templates/list", "resourceTemplates", "uriTemplate");
      const link = async (server, uri) =>
        (await client.call(`${server}__where`, { uri })).result.content[0].uri;
      uris.push(
        template.replace("{id}", "7"),
        await link("b", "new://1"),
        await link("a", "new://1"),
        await link("a", "b://1"),
      );
      assert.equal(uris[5], "new://1");

      const texts = [];
      for (const uri of uris) {
        const read = await client.read(uri);
        assert.equal(read.uri, uri);
        texts.push(read.text);
      }
      assert.deepEqual(texts, [
        "a a://1",
        "a file:///same",
        "b b://1",
        "b file:///same",
        "b both://item/7",
        "b new://1",
        "a new://1",
        "a b://1",
      ]);
      assert.deepEqual(
        [servers.a, servers.b].map((server) => server.seen("resources/read").length),
        [4, 4],
      );
      assert.match(
        (await client.request("resources/read", { uri: "file:///same" })).error.message,
        /Several servers/,
      );
    });

    test(
      "hears of updates and list changes, from a server that starts after it began to listen too",
      SOON,
      async (t) => {
        const resources = [resource("x://same")];
        const { bridge, servers } = await merged(t, { a: { resources }, b: { resources } });
        const client = await connect(t, era, bridge.url);
        const [, uri] = await client.list("resources/list", "resources", "uri");
        const updates = await client.subscribe(uri);
        const { session, params } = await servers.b.next("resources/subscribe");
        session.notify("resources/updated", params);
        assert.equal((await updates.next("notifications/resources/updated")).params.uri, uri);

        servers.b.script.tools = named("fresh");
        session.notify("tools/list_changed");
        await client.next("notifications/tools/list_changed");
        assert.deepEqual(await client.tools(), ["a__where", "a__ask", "b__fresh"]);
      },
    );

    test("reads an app's page, and the app calls its tools by their own names", SOON, async (t) => {
      const app = (name) => ({
        tools: [
          { name: "show", _meta: { ui: { resourceUri: "ui://view.html" } } },
          { name: "refresh", _meta: { ui: { visibility: ["app"] } } },
        ],
        on: { "tools/call": (call) => call.say(`${name} ${call.params.name}`) },
      });
      const { bridge } = await merged(t, { a: app("a"), b: app("b") });
      const client = await connect(t, era, bridge.url);
      const { tools } = (await client.request("tools/list")).result;
      for (const server of ["b", "a"]) {
        const { resourceUri } = tools.find(({ name }) => name === `${server}__show`)._meta.ui;
        assert.match(resourceUri, /^ui:\/\//);
        assert.equal((await client.read(resourceUri)).text, `${server} ui://view.html`);
        assert.equal(said(await client.call("refresh")), `${server} refresh`);
      }
    });

    test("gets all of a paged list, however many pages it has", SOON, async (t) => {
      const page = (list) => {
        const at = Number(list.params?.cursor ?? 0);
        answer(list, {
          resources: [resource(`n://${at}`)],
          nextCursor: at < 201 ? String(at + 1) : undefined,
        });
      };
      const { bridge } = await merged(t, {
        a: { on: { "resources/list": page } },
        b: { resources: [resource("b://1")] },
      });
      const client = await connect(t, era, bridge.url);
      const uris = new Set();
      let cursor: string | undefined;
      do {
        const { result } = await client.request("resources/list", { cursor });
        for (const { uri } of result.resources) uris.add(uri);
        cursor = result.nextCursor;
      } while (cursor);
      assert.equal(uris.size, 203);
      assert.equal((await client.request("resources/list", { cursor: "junk" })).error.code, -32602);
    });

    test(
      "with search gets three tools, through which all others can be found and called",
      SOON,
      async (t) => {
        const tools = [
          {
            name: "where",
            description: "Says which process serves this session",
            annotations: { readOnlyHint: true },
          },
          { name: "ask", description: "Puts a question to the user" },
        ];
        const config = { merge: false, merged: { dev: { servers: ["a*"], search: true } } };
        const { bridge, servers } = await merged(
          t,
          { a1: { tools }, a2: { tools: named("listPullRequests") }, b: {} },
          { config },
        );
        const client = await connect(t, era, `${bridge.url}/dev`);
        assert.deepEqual(await client.tools(), ["search_tools", "call_tool", "call_read_only_tool"]);
        const found = async (query) =>
          (await client.call("search_tools", { query })).result.structuredContent.tools;
        assert.deepEqual(await found("put my questions"), [
          { ...tools[1], name: "a1__ask", inputSchema: { type: "object" } },
        ]);
        assert.equal((await found("list a pull request"))[0].name, "a2__listPullRequests");
        assert.equal(
          said(await client.call("call_tool", { name: "a1__ask", arguments: { message: "Sure?" } })),
          "yes",
        );
        assert.match(said(await client.call("call_read_only_tool", { name: "a1__where" })), /^legacy/);
        assert.ok((await client.call("call_read_only_tool", { name: "a1__ask" })).result.isError);
        const absent = await client.call("call_read_only_tool", { name: "a1__absent" });
        assert.equal(absent.error.message, "Unknown tool: a1__absent");
        assert.ok((await client.call("search_tools", { query: "x", limit: 0 })).result.isError);
        assert.ok((await client.call("call_tool", { name: "b__where" })).error);
        assert.equal(servers.a1.seen("ask").length, 1);
      },
    );
  });
}
