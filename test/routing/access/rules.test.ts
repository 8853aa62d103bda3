import assert from "node:assert/strict";
import { test } from "node:test";
import { Rules } from "../../../src/routing/access/rules.ts";
import { fromFile, refusal, top } from "../../config/rig.ts";

const matches = (rule, claims, name = "someone") =>
  new Rules([{ servers: ["*"], ...rule }]).permitOf({ name, claims }, "a") !== undefined;

test("a claim matches if it equals the value, or is a list that holds it", () => {
  const rule = { claims: { groups: "eng" } };
  for (const groups of ["eng", ["ops", "eng"]]) assert.ok(matches(rule, { groups }));
  for (const groups of ["engine", "ops eng", [["eng"]], { eng: true }, undefined])
    assert.ok(!matches(rule, { groups }));
  assert.ok(!matches({ claims: { verified: true } }, { verified: "true" }));
  assert.ok(matches({ claims: { scope: "write" } }, { scope: "read write" }));
});

test("a dot leads into a nested claim, or is part of a name", () => {
  assert.ok(matches({ claims: { "realm_access.roles": "dev" } }, { realm_access: { roles: ["dev"] } }));
  assert.ok(
    matches({ claims: { "https://a.example/roles": "dev" } }, { "https://a.example/roles": ["dev"] }),
  );
  assert.ok(matches({ claims: { "clients.a.b.roles": "dev" } }, { clients: { "a.b": { roles: "dev" } } }));
  assert.ok(!matches({ claims: { "constructor.name": "Object" } }, { sub: "1" }));
});

test("all of a rule's conditions must hold", () => {
  const rule = { callers: ["ci/*"], claims: { a: 1, b: 2 } };
  assert.ok(matches(rule, { a: 1, b: 2 }, "ci/ann"));
  assert.ok(!matches(rule, { a: 1 }, "ci/ann"));
  assert.ok(!matches(rule, { a: 1, b: 2 }, "ci"));
});

test("an empty list of rules allows nothing", () => {
  assert.equal(new Rules([]).permitOf({ name: "ann", claims: {} }, "a"), undefined);
});

test("a rule that names an unknown server stops the start, and one for a disabled server does not", () => {
  const mcpServers = { files: { command: "x" }, off: { command: "x", disabled: true } };
  const load = (server) =>
    fromFile({ mcpServers, merged: { dev: { servers: ["*"] } }, access: [{ servers: [server] }] });
  assert.match(
    refusal(() => load("fils")),
    /access\[0\]\.servers\[0\] names no server; did you mean "files"/,
  );
  assert.match(
    refusal(() => load("dev")),
    /names a merged endpoint/,
  );
  assert.deepEqual(load("off").warnings, []);
  assert.match(load("git*").warnings.join(), /matches no server/);
  assert.match(top({ access: [{ claims: { a: 1 }, servers: ["a"] }] }).warnings.join(), /without auth\.jwt/);
});
