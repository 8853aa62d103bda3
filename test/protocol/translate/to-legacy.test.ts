import assert from "node:assert/strict";
import { test } from "node:test";
import { fromJson, toJson } from "../../../src/protocol/json/bytes.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { Scanner } from "../../../src/protocol/json/scanner.ts";
import { Meta, TASKS_EXTENSION } from "../../../src/protocol/meta.ts";
import { LEGACY } from "../../../src/protocol/revisions.ts";
import { legacyError, legacyResult } from "../../../src/protocol/translate/to-legacy.ts";
import { legacyToolResult } from "../../../src/protocol/translate/to-legacy-content.ts";
import { initializeResult, modernProfile } from "../../../src/protocol/translate/to-legacy-handshake.ts";
import { legacyQuestion } from "../../../src/protocol/translate/to-legacy-questions.ts";

const [NOVEMBER, JUNE, MARCH, ORIGINAL] = Object.values(LEGACY);
const fields = (value) => Fields.parse(toJson(value));
const built = (value) => fromJson(value.json);

const TEXT = { type: "text", text: "é" };
const AUDIO = { type: "audio", data: "AAAA", mimeType: "audio/wav", annotations: { priority: 1 } };
const LINK = { type: "resource_link", uri: "file:///é", name: "notes", description: "Mine" };

test("a client is taken to have only what its revision has, and the tasks extension", () => {
  const declared = fields({
    elicitation: { form: {}, url: {} },
    sampling: { tools: {}, context: {} },
    tasks: { list: {} },
    extensions: { "acme/ui": { v: 1 } },
  });
  const extensions = { "acme/ui": { v: 1 }, [TASKS_EXTENSION]: {} };
  assert.deepEqual(
    [NOVEMBER, JUNE, MARCH, ORIGINAL].map((features) => modernProfile(declared, features).capabilities),
    [
      { elicitation: { form: {}, url: {} }, sampling: { tools: {}, context: {} }, extensions },
      { elicitation: { form: {} }, sampling: {}, extensions },
      { sampling: {}, extensions },
      { sampling: {}, extensions },
    ],
  );
});

test("a client is told only of what its revision has", () => {
  const serverInfo = { name: "real", version: "2", title: "Real" };
  const discovered = fields({
    resultType: "complete",
    ttlMs: 5,
    cacheScope: "public",
    supportedVersions: ["2026-07-28"],
    instructions: "Be kind",
    capabilities: { tools: {}, completions: {}, extensions: { [TASKS_EXTENSION]: {} } },
    _meta: { [Meta.serverInfo]: serverInfo },
  });
  const expected = {
    "2025-11-25": {
      tools: {},
      completions: {},
      tasks: { list: {}, cancel: {}, requests: { tools: { call: {} } } },
    },
    "2025-06-18": { tools: {}, completions: {} },
    "2025-03-26": { tools: {}, completions: {} },
    "2024-11-05": { tools: {} },
  };
  for (const [protocolVersion, capabilities] of Object.entries(expected)) {
    const hello = built(initializeResult(discovered, protocolVersion, "crm"));
    assert.deepEqual(hello, { protocolVersion, capabilities, serverInfo, instructions: "Be kind" });
  }
});

test("a server that gives no name goes by its configured one", () => {
  const { serverInfo } = built(initializeResult(Fields.EMPTY, "2025-11-25", "crm"));
  assert.deepEqual(serverInfo, { name: "crm", version: "unknown" });
});

test("a result loses the modern keys and keeps every other byte", () => {
  const meta = `"${Meta.serverInfo}":{},"acme":1.10`;
  const result = Fields.parse(
    `{"b":[ 1e2 ],"resultType":"complete","ttlMs":0,"cacheScope":"public","_meta":{${meta}}}`,
  );
  assert.equal(legacyResult("resources/read", result, NOVEMBER).json, '{"b":[ 1e2 ],"_meta":{"acme":1.10}}');
  assert.equal(
    legacyResult("acme/x", fields({ resultType: "acme" }), NOVEMBER).json,
    '{"resultType":"acme"}',
  );
});

test("an ordinary result for the latest revision is not scanned again", (t) => {
  const result = fields({ resultType: "complete", content: [TEXT], structuredContent: { a: 1 }, _meta: {} });
  const scans = t.mock.method(Scanner.prototype, "value");
  const reshaped = legacyToolResult(legacyResult("tools/call", result, NOVEMBER), NOVEMBER, false);
  assert.deepEqual(built(reshaped), { content: [TEXT], structuredContent: { a: 1 }, _meta: {} });
  assert.equal(scans.mock.callCount(), 0);
});

test("content that a revision lacks becomes text, in tool results and prompts alike", () => {
  const link = { type: "text", text: "Resource notes <file:///é>: Mine" };
  const audio = {
    type: "text",
    text: "[Audio (audio/wav), which this client cannot receive]",
    annotations: { priority: 1 },
  };
  const blocks = [TEXT, AUDIO, LINK];
  const messagesOf = (contents) => contents.map((content) => ({ role: "user", content }));
  for (const [features, expected] of [
    [JUNE, blocks],
    [MARCH, [TEXT, AUDIO, link]],
    [ORIGINAL, [TEXT, audio, link]],
  ]) {
    assert.deepEqual(built(legacyToolResult(fields({ content: blocks }), features, false)).content, expected);
    const prompt = legacyResult("prompts/get", fields({ messages: messagesOf(blocks) }), features);
    assert.deepEqual(built(prompt).messages, messagesOf(expected));
  }
});

test("structured content that is no object is wrapped", () => {
  for (const result of [[1], "é", 0, false, null]) {
    const reshaped = legacyToolResult(fields({ content: [], structuredContent: result }), NOVEMBER, false);
    assert.deepEqual(built(reshaped), { content: [], structuredContent: { result } });
  }
});

test("a revision without structured content gets it as text, if there is no other", () => {
  const contentOf = (content) =>
    built(legacyToolResult(fields({ content, structuredContent: ["é"] }), MARCH, false)).content;
  assert.deepEqual(contentOf([]), [{ type: "text", text: '["é"]' }]);
  assert.deepEqual(contentOf([TEXT]), [TEXT]);
});

const errorFor = (method, error) => built(legacyError(method, { error: fields(error) }, "crm").error);

test("-32602 becomes -32002 only where it means a missing resource", () => {
  const cases = [
    ["resources/read", { message: "Nope", data: { uri: "a:" } }, -32002],
    ["resources/read", { message: "Resource a: not found" }, -32002],
    ["resources/read", { message: "Bad URI", data: { uri: "a:", reason: "invalid_uri" } }, -32602],
    ["resources/read", { message: "Invalid requestState" }, -32602],
    ["tools/call", { message: "Tool not found" }, -32602],
  ];
  for (const [method, error, code] of cases) {
    assert.deepEqual(errorFor(method, { code: -32602, ...error }), { code, ...error });
  }
});

test("the modern codes become errors that name the server and the cause", () => {
  const requiredCapabilities = { sampling: {} };
  assert.deepEqual(errorFor("tools/call", { code: -32021, message: "", data: { requiredCapabilities } }), {
    code: -32603,
    message: 'The server "crm" needs a capability that this client lacks: {"sampling":{}}',
    data: { reason: "question_refused", retryable: false, requiredCapabilities },
  });
  for (const code of [-32020, -32022]) {
    const cause = { code, message: "No", data: { supported: [] } };
    const error = errorFor("tools/call", cause);
    assert.deepEqual([error.code, error.data.cause], [-32603, cause]);
    assert.match(error.message, code === -32022 ? /"crm".*: No$/ : /"crm"/);
  }
});

const asked = (method, params, features) =>
  built(legacyQuestion({ method, params: fields(params) }, features));

test("sampling for an older revision has one known block in each message", () => {
  const use = { type: "tool_use", id: "1", name: "a", input: {} };
  const messages = [
    { role: "user", content: [TEXT, AUDIO] },
    { role: "assistant", content: use },
  ];
  const params = { messages, maxTokens: 9, toolChoice: { mode: "none" } };
  assert.deepEqual(asked("sampling/createMessage", { ...params, task: {} }, NOVEMBER), params);
  assert.deepEqual(asked("sampling/createMessage", params, JUNE), {
    messages: [
      { role: "user", content: TEXT },
      { role: "user", content: AUDIO },
      { role: "assistant", content: { type: "text", text: JSON.stringify(use) } },
    ],
    maxTokens: 9,
  });
  assert.equal(asked("sampling/createMessage", params, ORIGINAL).messages[1].content.type, "text");
});

test("the tools of a sampling request are reshaped like those of a list", () => {
  const tools = [{ name: "a", inputSchema: { type: "object" }, outputSchema: { type: "array" } }];
  const [tool] = asked("sampling/createMessage", { messages: [], tools }, NOVEMBER).tools;
  assert.equal(tool.outputSchema.type, "object");
});

test("a form for 2025-06-18 has enumNames, and no optional multiple choice", () => {
  const properties = {
    size: { type: "string", oneOf: [{ const: "s", title: "Small" }] },
    extras: { type: "array", items: { type: "string", enum: ["x"] } },
    note: { type: "string" },
  };
  const form = { mode: "form", message: "?", requestedSchema: { type: "object", properties } };
  assert.deepEqual(asked("elicitation/create", form, NOVEMBER), form);
  assert.deepEqual(asked("elicitation/create", form, JUNE), {
    message: "?",
    requestedSchema: {
      type: "object",
      properties: { size: { type: "string", enum: ["s"], enumNames: ["Small"] }, note: { type: "string" } },
    },
  });
});
