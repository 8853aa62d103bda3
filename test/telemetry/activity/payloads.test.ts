import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { toJson } from "../../../src/protocol/json/bytes.ts";
import { payloadText } from "../../../src/telemetry/activity/payloads.ts";

const RUNS = { seed: 1, numRuns: 200 };
const MARK = "hunter2";

const joined = (...pieces) => fc.array(fc.constantFrom(...pieces)).map((chosen) => chosen.join(""));
const noise = joined('"', "\\", "\n", "\t", " ", ":", "é", "{", "\u001b");

const named = fc
  .tuple(
    fc.constantFrom(
      "password",
      "accessToken",
      "X-API-Key",
      "aws_secret_access_key",
      "passphrase",
      "Authorization",
    ),
    noise,
    noise,
  )
  .map(([key, before, after]) => ({ [key]: before + MARK + after }));
const inText = fc
  .tuple(
    noise,
    fc.constantFrom(
      `Bearer ${MARK}00`,
      `bearer ${MARK}00`,
      `eyJhbGciOiJ9.${MARK}.x`,
      `postgres://ann:${MARK}@db/`,
    ),
    noise,
  )
  .map((parts) => ({ note: parts.join("") }));
/** A result often has JSON inside its text. */
const asText = (value) => ({ content: [{ text: JSON.stringify(value, undefined, 1) }] });

test("a credential is masked wherever it stands, and what is left is still JSON", () => {
  fc.assert(
    fc.property(fc.oneof(named, inText), fc.boolean(), (secret, nested) => {
      const payload = { ...secret, kept: "visible" };
      const text = payloadText(toJson(nested ? asText(payload) : payload));
      assert.ok(!text.includes(MARK), text);
      const read = JSON.parse(text);
      assert.equal((nested ? JSON.parse(read.content[0].text) : read).kept, "visible");
    }),
    RUNS,
  );
});

test("no cut leaves a part of a credential", () => {
  for (const secret of [{ password: "§§§§§§§§" }, asText({ token: "§§§§§§§§" }), "redis://:§§§§§§§§@host"]) {
    for (let length = 4000; length < 4100; length++)
      assert.doesNotMatch(payloadText(toJson(["x".repeat(length), secret])), /§|\ufffd/);
  }
});

test("what only looks like a credential stays", () => {
  const payload = {
    url: "http://host:8080/a@b",
    other: "http://host:8080",
    text: "the bearer of it",
    tokens: 7,
  };
  assert.equal(payloadText(toJson(payload)), JSON.stringify(payload));
});

test("a payload of 4,096 bytes is whole, and a longer one is cut", () => {
  const ofBytes = (bytes) => toJson("x".repeat(bytes - 2));
  assert.equal(payloadText(ofBytes(4096)), ofBytes(4096));
  assert.equal(payloadText(ofBytes(4097)), `${ofBytes(4097).slice(0, 4096)}…`);
});
