// What the conformance suite expects of a server in either era. Each scenario's description names its part.
import { setTimeout as sleep } from "node:timers/promises";
import { type Fixture, form, objectOf, type Question, sample, say, text } from "./fixture.ts";

const STRING = { type: "string" };
const PNG =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";
const WAV = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAAB9AAACABAAZGF0YQIAAAAAAA==";
const IMAGE = { type: "image", data: PNG, mimeType: "image/png" };
const STEP_MS = 50;

const embedded = (uri: string, text: string) => ({
  type: "resource",
  resource: { uri, mimeType: "text/plain", text },
});
const titled = (...values: string[]) => values.map((value) => ({ const: value, title: `The ${value}` }));
const fromUser = (...blocks: object[]) => ({
  messages: blocks.map((content) => ({ role: "user", content })),
});
const required = (...names: string[]) => names.map((name) => ({ name, required: true }));

function returning(description: string, ...content: object[]): Fixture {
  return { description, run: () => ({ content }) };
}

function asking(description: string, question: Question): Fixture {
  return { description, run: async (_, { ask }) => say(`Answered: ${JSON.stringify(await ask(question))}`) };
}

export const TOOLS: Record<string, Fixture> = {
  test_simple_text: returning("Returns text", text("This is a simple text response for testing.")),
  test_image_content: returning("Returns an image", IMAGE),
  test_audio_content: returning("Returns audio", { type: "audio", data: WAV, mimeType: "audio/wav" }),
  test_embedded_resource: returning(
    "Returns a resource",
    embedded("test://embedded-resource", "This is an embedded resource content."),
  ),
  test_multiple_content_types: returning(
    "Returns text, an image and a resource",
    text("Multiple content types test:"),
    IMAGE,
    embedded("test://mixed-content-resource", "Mixed content."),
  ),
  test_error_handling: {
    description: "Fails",
    run: () => ({ ...say("This tool intentionally returns an error for testing"), isError: true }),
  },
  test_tool_with_logging: {
    description: "Logs three lines",
    async run(_, { log }) {
      for (const line of ["Tool execution started", "Tool processing data", "Tool execution completed"]) {
        await log(line);
        await sleep(STEP_MS);
      }
      return say("Logged");
    },
  },
  test_tool_with_progress: {
    description: "Reports progress three times",
    async run(_, { progress }) {
      for (const percent of [0, 50, 100]) {
        await progress(percent, 100);
        await sleep(STEP_MS);
      }
      return say("Done");
    },
  },
  test_reconnection: {
    description: "Cuts its stream before it replies",
    async run(_, { disconnect }) {
      disconnect?.();
      await sleep(2 * STEP_MS);
      return say("Reconnected");
    },
  },
  test_sampling: {
    description: "Samples",
    inputSchema: objectOf({ prompt: STRING }),
    run: async ({ prompt }, { ask }) => say(`LLM response: ${(await ask(sample(prompt))).content.text}`),
  },
  test_elicitation: {
    description: "Asks for a name and an address",
    inputSchema: objectOf({ message: STRING }),
    async run({ message }, { ask }) {
      const { action, content } = await ask(form(message, { username: STRING, email: STRING }));
      return say(`User response: ${JSON.stringify({ action, content })}`);
    },
  },
  test_elicitation_sep1034_defaults: asking(
    "Asks with a default for each primitive type",
    form(
      "Check these values",
      {
        name: { type: "string", default: "John Doe" },
        age: { type: "integer", default: 30 },
        score: { type: "number", default: 95.5 },
        status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
        verified: { type: "boolean", default: true },
      },
      [],
    ),
  ),
  test_elicitation_sep1330_enums: asking(
    "Asks with each kind of enum",
    form(
      "Choose",
      {
        untitledSingle: { type: "string", enum: ["option1", "option2", "option3"] },
        titledSingle: { type: "string", oneOf: titled("value1", "value2", "value3") },
        legacyEnum: { type: "string", enum: ["opt1", "opt2", "opt3"], enumNames: ["One", "Two", "Three"] },
        untitledMulti: { type: "array", items: { type: "string", enum: ["option1", "option2", "option3"] } },
        titledMulti: { type: "array", items: { anyOf: titled("value1", "value2", "value3") } },
      },
      [],
    ),
  ),
  test_custom_header: {
    description: "Has an argument that is mirrored into a header",
    inputSchema: objectOf({ region: { type: "string", "x-mcp-header": "Region" } }),
    run: ({ region }) => say(`Region: ${region}`),
  },
  json_schema_2020_12_tool: {
    ...returning("Has a schema with the keywords of JSON Schema 2020-12", text("Accepted")),
    inputSchema: {
      $schema: "https://json-schema.org/draft/2020-12/schema",
      type: "object",
      $defs: {
        address: { $anchor: "addressDef", type: "object", properties: { street: STRING, city: STRING } },
      },
      properties: {
        name: STRING,
        address: { $ref: "#/$defs/address" },
        contactMethod: { type: "string", enum: ["phone", "email"] },
        phone: STRING,
        email: STRING,
      },
      allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
      if: { properties: { contactMethod: { const: "phone" } }, required: ["contactMethod"] },
      // biome-ignore lint/suspicious/noThenProperty: a keyword of JSON Schema
      then: { required: ["phone"] },
      else: { required: ["email"] },
      additionalProperties: false,
    },
  },
};

export const PROMPTS: Record<string, Fixture> = {
  test_simple_prompt: {
    description: "Has no arguments",
    run: () => fromUser(text("This is a simple prompt for testing.")),
  },
  test_prompt_with_arguments: {
    description: "Repeats its arguments",
    arguments: required("arg1", "arg2"),
    run: ({ arg1, arg2 }) => fromUser(text(`Prompt with arguments: arg1='${arg1}', arg2='${arg2}'`)),
  },
  test_prompt_with_embedded_resource: {
    description: "Embeds a resource",
    arguments: required("resourceUri"),
    run: ({ resourceUri }) =>
      fromUser(
        embedded(resourceUri, "Embedded resource content for testing."),
        text("Please process the embedded resource above."),
      ),
  },
  test_prompt_with_image: {
    description: "Shows an image",
    run: () => fromUser(IMAGE, text("Please analyze the image above.")),
  },
  test_input_required_result_prompt: {
    description: "Asks for its context",
    async run(_, { ask }) {
      const { content } = await ask(form("What context should the prompt use?", { context: STRING }));
      return fromUser(text(`Context: ${content?.context}`));
    },
  },
};

const CONTENTS = [
  {
    uri: "test://static-text",
    mimeType: "text/plain",
    text: "This is the content of the static text resource.",
  },
  { uri: "test://static-binary", mimeType: "image/png", blob: PNG },
  { uri: "test://watched-resource", mimeType: "text/plain", text: "Watched." },
];

export const RESOURCES = CONTENTS.map(({ uri, mimeType }) => {
  const { host } = new URL(uri);
  return { uri, mimeType, name: host, description: `The resource ${host}` };
});

export const TEMPLATES = [{ uriTemplate: "test://template/{id}/data", name: "template" }];

export function readResource(uri: string) {
  const id = /^test:\/\/template\/([^/]+)\/data$/.exec(uri)?.[1];
  if (id === undefined) return CONTENTS.find((content) => content.uri === uri);
  const text = JSON.stringify({ id, templateTest: true, data: `Data for ID: ${id}` });
  return { uri, mimeType: "application/json", text };
}

export function complete(prefix: string) {
  return { completion: { values: ["paris", "park", "party"].filter((word) => word.startsWith(prefix)) } };
}

export const CAPABILITIES = {
  tools: { listChanged: true },
  prompts: { listChanged: true },
  resources: { listChanged: true, subscribe: true },
  completions: {},
  logging: {},
};
