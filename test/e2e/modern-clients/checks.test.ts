// The modern endpoint's checks. A refusal names its cause, never reaches the server, and disturbs no other call.

import assert from "node:assert/strict";
import { MODERN, type RequestOptions } from "../../support/modern-client.ts";
import { scenes, textOf } from "../../support/scenes.ts";
import { exchange } from "../../support/session-client.ts";

const VERSION = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES = "io.modelcontextprotocol/clientCapabilities";
const META = `"_meta":{"${VERSION}":"${MODERN}","${CAPABILITIES}":{}}`;
const REQUEST_BYTES = 100_000;

const base64 = (text: string) => `=?base64?${Buffer.from(text).toString("base64")}?=`;
const envelope = (members: string) => ({ body: `{"jsonrpc":"2.0",${members}}` });
const params = (members: string) => envelope(`"id":1,"method":"tools/call","params":{${members},${META}}`);
const headers = (name: string, value?: string) => ({ headers: { [name]: value } });

const REFUSALS: Record<string, [options: RequestOptions, status: number, code: number, cause: RegExp]> = {
  "no protocol version in _meta": [{ meta: { [VERSION]: undefined } }, 400, -32602, /protocolVersion/],
  "no capabilities in _meta": [{ meta: { [CAPABILITIES]: undefined } }, 400, -32602, /clientCapabilities/],
  "capabilities that are no object": [{ meta: { [CAPABILITIES]: [] } }, 400, -32602, /clientCapabilities/],
  "no _meta at all": [envelope('"id":1,"method":"tools/call","params":{"name":"job"}'), 400, -32602, /_meta/],
  "an unknown log level": [{ meta: { "io.modelcontextprotocol/logLevel": "loud" } }, 400, -32602, /logLevel/],
  "a fraction as progressToken": [{ meta: { progressToken: 1.5 } }, 400, -32602, /progressToken/],
  "no version header": [headers("MCP-Protocol-Version"), 400, -32020, /MCP-Protocol-Version/],
  "another version in the header": [
    headers("MCP-Protocol-Version", "2025-11-25"),
    400,
    -32020,
    /MCP-Protocol-Version/,
  ],
  "no Mcp-Method": [headers("Mcp-Method"), 400, -32020, /Mcp-Method/],
  "an Mcp-Method in another case": [headers("Mcp-Method", "Tools/Call"), 400, -32020, /Mcp-Method/],
  "no Mcp-Name": [headers("Mcp-Name"), 400, -32020, /Mcp-Name/],
  "another Mcp-Name": [headers("Mcp-Name", "where"), 400, -32020, /Mcp-Name/],
  "another Mcp-Name in base64": [headers("Mcp-Name", base64("where")), 400, -32020, /Mcp-Name/],
  "broken base64": [headers("Mcp-Name", "=?base64?am9i!?="), 400, -32020, /Mcp-Name/],
  "a foreign Origin": [headers("Origin", "https://other.test"), 403, -32600, /Origin/],
  "the Origin null": [headers("Origin", "null"), 403, -32600, /Origin/],
  "a foreign Host": [headers("Host", "other.test"), 403, -32600, /Host/],
  "a Host that only begins like loopback": [headers("Host", "127.0.0.1.other.test"), 403, -32600, /Host/],
  "a form's content type": [headers("Content-Type", "text/plain"), 415, -32600, /application\/json/],
  "an empty body": [{ body: "" }, 400, -32700, /JSON/],
  "half a body": [{ body: '{"jsonrpc":"2.0","id":1,"met' }, 400, -32700, /JSON/],
  "broken JSON deep in the arguments": [params('"name":"job","arguments":{"a":[01]}'), 400, -32700, /JSON/],
  "a raw line break in a string": [params('"name":"job","arguments":{"a":"x\ny"}'), 400, -32700, /JSON/],
  "a second message behind the first": [
    { body: `${params('"name":"job"').body}\n${params('"name":"job"').body}` },
    400,
    -32700,
    /JSON/,
  ],
  "bytes that are no UTF-8": [
    { body: Buffer.from(params('"name":"job","a":"\xff"').body, "latin1") },
    400,
    -32700,
    /UTF-8/,
  ],
  "a bare number": [{ body: "42" }, 400, -32600, /object/],
  "a batch": [{ body: `[${params('"name":"job"').body}]` }, 400, -32600, /one request/],
  "a response": [envelope('"id":1,"result":{}'), 400, -32600, /one request/],
  "another JSON-RPC version": [
    { body: params('"name":"job"').body.replace("2.0", "1.0") },
    400,
    -32600,
    /jsonrpc/,
  ],
  "null as the id": [{ id: null }, 400, -32600, /"id"/],
  "an object as the id": [{ id: {} }, 400, -32600, /"id"/],
  "a number as the method": [envelope('"id":1,"method":7'), 400, -32600, /"method"/],
  "an array as params": [envelope('"id":1,"method":"tools/call","params":[1]'), 400, -32600, /"params"/],
  "no name": [params('"arguments":{}'), 400, -32602, /"name"/],
  "a number as the name": [params('"name":7'), 400, -32602, /"name"/],
  "a number as requestState": [params('"name":"job","requestState":7'), 400, -32602, /requestState/],
  "null as inputResponses": [params('"name":"job","inputResponses":null'), 400, -32602, /inputResponses/],
  "a repeated name": [params('"name":"job","name":"other"'), 400, -32600, /name/],
  "a repeated name with an escape": [params('"name":"job","n\\u0061me":"other"'), 400, -32600, /name/],
  "a repeated method": [
    envelope(`"id":1,"method":"tools/call","method":"tools/list","params":{"name":"job",${META}}`),
    400,
    -32600,
    /method/,
  ],
  "a repeated _meta": [params(`"name":"job",${META}`), 400, -32600, /_meta/],
  "nesting 10,000 deep": [
    params(`"name":"job","arguments":{"a":${"[".repeat(10_000)}${"]".repeat(10_000)}}`),
    400,
    -32600,
    /nested/,
  ],
  "a body over the limit": [
    params(`"name":"job","a":"${"x".repeat(REQUEST_BYTES)}"`),
    413,
    -32600,
    /requestBytes/,
  ],
  "a chunked body over the limit": [
    {
      ...params(`"name":"job","a":"${"x".repeat(REQUEST_BYTES)}"`),
      ...headers("Transfer-Encoding", "chunked"),
    },
    413,
    -32600,
    /requestBytes/,
  ],
};

scenes(
  "the modern endpoint",
  { limits: { requestBytes: REQUEST_BYTES }, allowedOrigins: ["https://app.test"] },
  (scene) => {
    scene("refuses bad requests while a good one runs", async ({ client, server }) => {
      const running = client.callTool("slow");
      const slow = await server.next("slow");
      const faults = [];
      for (const [name, [options, status, code, cause]] of Object.entries(REFUSALS)) {
        const got = await client.callTool("job", {}, options);
        if (got.status !== status || got.error?.code !== code || !cause.test(got.error.message))
          faults.push(`${name}: ${got.status} ${got.text}`);
      }
      assert.deepEqual(faults, []);
      slow.say("undisturbed");
      assert.equal(textOf(await running), "undisturbed");
      assert.deepEqual(server.seen("tools/call"), [slow]);
    });

    scene(
      "answers an unsupported version with the supported ones, under the request's id",
      async ({ client }) => {
        for (const requested of ["2099-01-01", "2025-11-25"]) {
          const { status, reply } = await client.request(
            "tools/list",
            {},
            { id: "x", meta: { [VERSION]: requested }, ...headers("MCP-Protocol-Version", requested) },
          );
          assert.deepEqual([status, reply.id, reply.error.code], [400, "x", -32022]);
          assert.deepEqual(reply.error.data, { supported: [MODERN], requested });
        }
      },
    );

    scene(
      "has 404 for removed and unknown methods",
      { on: { "acme/unknown": ({ fail }) => fail(-32601, "Unknown") } },
      async ({ client, server }) => {
        const removed = [
          "initialize",
          "ping",
          "logging/setLevel",
          "resources/subscribe",
          "resources/unsubscribe",
          "tasks/list",
          "tasks/result",
        ];
        for (const method of [...removed, "acme/unknown"]) {
          const { status, error } = await client.request(method, { uri: "note:1" }, headers("Mcp-Name"));
          assert.deepEqual([method, status, error.code], [method, 404, -32601]);
        }
        assert.deepEqual(
          removed.slice(1).flatMap((method) => server.seen(method)),
          [],
        );
      },
    );

    scene(
      "has 405 for GET and DELETE, 404 for other paths, and 202 for a notification",
      async ({ client, url }) => {
        for (const method of ["GET", "DELETE", "PUT"]) {
          const { status, headers } = await exchange(url, method, { "mcp-protocol-version": MODERN });
          assert.deepEqual([status, headers.allow], [405, "POST"]);
        }
        assert.equal((await client.request("tools/list", {}, { url: `${url}-not` })).status, 404);
        assert.equal((await client.request("notifications/acme", {}, { id: undefined })).status, 202);
      },
    );

    scene("serves every well-formed variation", async ({ client, url }) => {
      for (const options of [
        headers("Accept", "*/*"),
        headers("Accept", "application/json"),
        headers("Accept"),
        headers("Content-Type", "Application/JSON; charset=utf-8"),
        headers("Mcp-Name", base64("where")),
        headers("Mcp-Param-Unknown", "x"),
        headers("Mcp-Session-Id", "left-over"),
        headers("Origin", "http://localhost:5173"),
        headers("Origin", "https://app.test"),
        headers("Host", "localhost:8808"),
        { meta: { "io.modelcontextprotocol/clientInfo": undefined } },
        { url: `${url}/?from=test` },
      ]) {
        const served = await client.callTool("where", {}, options);
        assert.equal(textOf(served), "legacy 0");
        assert.deepEqual(
          [served.headers["content-type"], served.headers["mcp-session-id"]],
          ["application/json", undefined],
        );
      }
    });

    scene(
      "gives a client that takes only JSON its result without the progress",
      async ({ client, server }) => {
        const calling = client.callTool(
          "é job",
          {},
          { meta: { progressToken: 1 }, ...headers("Accept", "application/json") },
        );
        const call = await server.next("é job");
        call.notify("progress", { ...call.params._meta, progress: 1 });
        call.say("done");
        const served = await calling;
        assert.deepEqual([served.headers["content-type"], textOf(served)], ["application/json", "done"]);
      },
    );

    const mirrored = (type: string, name: string) => ({ type, "x-mcp-header": name });
    const properties = {
      region: mirrored("string", "Region"),
      page: { properties: { size: mirrored("integer", "Size") } },
    };
    for (const era of ["legacy", "modern"] as const) {
      scene(
        `checks Mcp-Param-* against the arguments for a ${era} server on stdio`,
        { era, tools: [{ name: "where", inputSchema: { type: "object", properties } }] },
        async ({ client }) => {
          const cases: [args: object, headers: Record<string, string>, code?: number][] = [
            [{}, {}],
            [{ region: null }, {}],
            [
              { region: "eu", page: { size: 42 } },
              { "Mcp-Param-Region": "eu", "Mcp-Param-Size": "42" },
            ],
            [{ region: " é\n" }, { "Mcp-Param-Region": base64(" é\n") }],
            [{ region: "eu" }, {}, -32020],
            [{ region: "eu" }, { "Mcp-Param-Region": "us" }, -32020],
            [{ region: "eu" }, { "Mcp-Param-Region": base64("us") }, -32020],
            [{}, { "Mcp-Param-Region": "eu" }, -32020],
            [{ page: { size: 42 } }, { "Mcp-Param-Size": "43" }, -32020],
          ];
          for (const [args, headers, code] of cases) {
            const { status, error } = await client.callTool("where", args, { headers });
            assert.deepEqual([args, status, error?.code], [args, code ? 400 : 200, code]);
          }
        },
      );
    }
  },
);
