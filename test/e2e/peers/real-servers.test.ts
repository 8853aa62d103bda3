// The official modern client, through the built program, to the official legacy servers.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, describe, test } from "node:test";
import { pathToFileURL } from "node:url";
import type { Wire } from "../../servers/conformance/fixture.ts";
import { realServer } from "../../servers/real.ts";
import { startBridge } from "../../support/bridge.ts";
import { ALL_CAPABILITIES, connectOfficialClient, modernClient } from "../../support/modern-client.ts";
import { until } from "../../support/polling.ts";

const home = realpathSync(mkdtempSync(join(tmpdir(), "mcp-bridge-files-")));
const [configured, fixed, clients] = ["configured", "fixed", "clients"].map((name) => {
  mkdirSync(join(home, name));
  writeFileSync(join(home, name, "note.txt"), name);
  return join(home, name);
});
const files = realServer("filesystem", configured);
const mcpServers = {
  everything: realServer("everything"),
  everythingWithRoots: { ...realServer("everything"), roots: "client" },
  files,
  clientFiles: { ...files, roots: "client" },
  fixedFiles: { ...files, roots: [pathToFileURL(fixed).href] },
  memory: { ...realServer("memory"), env: { MEMORY_FILE_PATH: join(home, "memory.jsonl") } },
};
const bridge = await startBridge({ config: { mcpServers } });
after(async () => {
  await bridge.stop();
  rmSync(home, { recursive: true });
});

/** `asked` holds the questions that the client has answered. */
async function connect(t: Wire, server: keyof typeof mcpServers, action = "accept") {
  const asked: Wire[] = [];
  const answers = {
    "elicitation/create": ({ mode }: Wire) => ({
      action,
      content: mode === "url" || action !== "accept" ? undefined : { name: "Ada" },
    }),
    "sampling/createMessage": () => ({
      role: "assistant",
      model: "m",
      content: { type: "text", text: "a fine rhyme" },
    }),
    "roots/list": () => ({ roots: [{ uri: pathToFileURL(clients).href }] }),
  };
  const prepare = (client: Wire) => {
    for (const [method, answer] of Object.entries(answers)) {
      client.setRequestHandler(
        method,
        ({ params }: Wire) => asked.push({ method, ...params }) && answer(params),
      );
    }
  };
  const client: Wire = await connectOfficialClient(`${bridge.url}/${server}`, {
    capabilities: ALL_CAPABILITIES,
    prepare,
  });
  t.after(() => client.close());
  const call = async (name: string, args = {}, options = {}) => {
    const { content } = await client.callTool({ name, arguments: args }, options);
    return content.map(({ text }: Wire) => text).join("\n");
  };
  return { client, call, asked };
}

describe("the official servers", { concurrency: true, timeout: 180_000 }, () => {
  describe("server-everything", { concurrency: 1 }, () => {
    test("roots", async (t) => {
      const { call } = await connect(t, "everythingWithRoots");
      assert.ok((await call("get-roots-list")).includes(pathToFileURL(clients).href));
    });

    test("tools, which depend on the client's capabilities", async (t) => {
      const { client, call } = await connect(t, "everything");
      const names = ({ tools }: Wire) => tools.map(({ name }: Wire) => name);
      assert.equal(client.getServerVersion().name, "mcp-servers/everything");
      assert.ok(names(await client.listTools()).includes("trigger-sampling-request"));
      const plain = names((await modernClient(`${bridge.url}/everything`).request("tools/list")).result);
      assert.deepEqual([plain.includes("echo"), plain.includes("trigger-sampling-request")], [true, false]);

      assert.equal(await call("echo", { message: "é 😀" }), "Echo: é 😀");
      const weather = await client.callTool({
        name: "get-structured-content",
        arguments: { location: "Chicago" },
      });
      assert.equal(typeof weather.structuredContent.temperature, "number");
      assert.equal((await client.callTool({ name: "get-sum", arguments: { a: "x" } })).isError, true);
      const steps: number[] = [];
      const onprogress = ({ progress }: Wire) => steps.push(progress);
      await call("trigger-long-running-operation", { duration: 0.3, steps: 3 }, { onprogress });
      // The SDK's client drops progress that it reads together with the result.
      assert.deepEqual(steps, [1, 2, 3].slice(0, Math.max(1, steps.length)));
    });

    test("prompts and their completion", async (t) => {
      const { client } = await connect(t, "everything");
      assert.ok((await client.listPrompts()).prompts.some(({ name }: Wire) => name === "args-prompt"));
      const { messages } = await client.getPrompt({ name: "args-prompt", arguments: { city: "Oslo" } });
      assert.match(messages[0].content.text, /Oslo/);
      const ref = { type: "ref/prompt", name: "completable-prompt" };
      const { completion } = await client.complete({ ref, argument: { name: "department", value: "Eng" } });
      assert.deepEqual(completion.values, ["Engineering"]);
    });

    test("resources, templates and updates, in a session that is kept apart by its roots", async (t) => {
      const { client, call } = await connect(t, "everythingWithRoots");
      const [{ uri }] = (await client.listResources()).resources;
      assert.ok((await client.readResource({ uri })).contents[0].text);
      const [{ uriTemplate }] = (await client.listResourceTemplates()).resourceTemplates;
      assert.match(
        (await client.readResource({ uri: uriTemplate.replace(/\{.*\}/, "7") })).contents[0].text,
        /7/,
      );
      await assert.rejects(client.readResource({ uri: "demo://none" }), { code: -32602 });

      const updated = new Promise<Wire>((resolve) =>
        client.setNotificationHandler("notifications/resources/updated", resolve),
      );
      await client.listen({ resourceSubscriptions: [uri] });
      await call("toggle-subscriber-updates");
      assert.equal((await updated).params.uri, uri);
      assert.match(await call("toggle-subscriber-updates"), /^Stopped/);
    });

    test("sampling", async (t) => {
      const { call, asked } = await connect(t, "everything");
      assert.match(await call("trigger-sampling-request", { prompt: "Rhyme!" }), /a fine rhyme/);
      assert.match(asked[0].messages[0].content.text, /Rhyme!/);
    });

    test("form elicitation, accepted and declined", async (t) => {
      assert.match(await (await connect(t, "everything")).call("trigger-elicitation-request"), /Name: Ada/);
      assert.match(
        await (await connect(t, "everything", "decline")).call("trigger-elicitation-request"),
        /declined/,
      );
    });

    for (const [errorPath, visits] of [
      [false, 1],
      [true, 2],
    ] as const) {
      test(`URL elicitation ${errorPath ? "after error -32042" : "as a request"}`, async (t) => {
        const { call, asked } = await connect(t, "everything");
        const url = "https://example.test/consent";
        assert.match(await call("trigger-url-elicitation", { url, errorPath }), /User completed/);
        assert.deepEqual([asked.length, asked.at(-1).url], [visits, url]);
      });
    }
  });

  for (const [server, allowed, questionsPerCall] of [
    ["files", "configured", 0],
    ["clientFiles", "clients", 1],
    ["fixedFiles", "fixed", 0],
  ] as const) {
    test(`server-filesystem with roots ${JSON.stringify((mcpServers[server] as Wire).roots ?? "unset")} reads only the ${allowed} folder`, async (t) => {
      const { call, asked } = await connect(t, server);
      const read = (folder: string) => call("read_text_file", { path: join(home, folder, "note.txt") });
      // The server applies roots some time after it has them, and says nothing when it has.
      await until(async () => (await read(allowed)) === allowed);
      asked.length = 0;
      for (const folder of ["configured", "fixed", "clients"]) {
        assert.match(await read(folder), folder === allowed ? new RegExp(`^${folder}$`) : /Access denied/);
      }
      assert.equal(asked.length, 3 * questionsPerCall);
    });
  }

  test("server-memory runs as one process for a caller's many connections", async (t) => {
    const connections = await Promise.all([1, 2, 3, 4].map(() => connect(t, "memory")));
    for (const [at, { call }] of connections.entries()) {
      await call("create_entities", { entities: [{ name: `e${at}`, entityType: "test", observations: [] }] });
    }
    const graphs = await Promise.all(connections.map(({ call }) => call("read_graph")));
    for (const graph of graphs)
      assert.deepEqual(
        JSON.parse(graph).entities.map(({ name }: Wire) => name),
        ["e0", "e1", "e2", "e3"],
      );
    const processes = execFileSync("ps", ["-Aww", "-o", "ppid=,args="], { encoding: "utf8" }).split("\n");
    assert.equal(
      processes.filter((line) => Number.parseInt(line, 10) === bridge.pid && line.includes("server-memory"))
        .length,
      1,
    );
  });
});
