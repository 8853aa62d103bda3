import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { variesByCaller } from "../../src/config/server.ts";
import { targetFor } from "../../src/config/target.ts";

const command = (args, env = {}) => ({ kind: "command", command: "server", args, cwd: undefined, env });
const remote = (headers) => ({ kind: "url", url: "https://crm.example/mcp", headers });
const textOf = (caller) => targetFor(command(["${caller}"]), caller).args[0];

const callers = fc.oneof(
  fc.string({ unit: "binary", maxLength: 300 }),
  fc.string({ unit: fc.constantFrom(..."aA./\\-~_%$&@ \r\n\0\ud800"), maxLength: 5 }),
);

test("the caller goes into arguments, variables and headers", () => {
  assert.deepEqual(
    targetFor(command(["--dir", "/data/${caller}/${caller}"], { WHO: "${caller}" }), "alice"),
    command(["--dir", "/data/alice/alice"], { WHO: "alice" }),
  );
  const { url, headers } = targetFor(remote({ "X-User": "${caller}" }), "alice@example.com");
  assert.deepEqual([url.href, headers], ["https://crm.example/mcp", { "X-User": "alice@example.com" }]);
});

test("a target varies only if it names the caller", () => {
  for (const target of [
    command(["a${caller}"]),
    command([], { A: "${caller}" }),
    remote({ A: "${caller}" }),
  ]) {
    assert.equal(variesByCaller(target), true);
  }
  assert.equal(variesByCaller(command(["caller"], { A: "$caller" })), false);
  assert.equal(variesByCaller(remote({ A: "b" })), false);
});

test("any caller becomes one short word that is no option and no path", () => {
  fc.assert(
    fc.property(callers, (caller) => {
      assert.match(textOf(caller), /^[A-Za-z0-9][\w.@+~-]{0,79}$/);
      assert.doesNotMatch(textOf(caller), /\.\.|\.$/);
    }),
    { seed: 6, numRuns: 2000 },
  );
});

test("distinct callers get distinct words, even where case is ignored", () => {
  const all = new Set(fc.sample(callers, { seed: 6, numRuns: 5000 }));
  for (const caller of [...all]) all.add(textOf(caller));
  assert.equal(new Set([...all].map((caller) => textOf(caller).toLowerCase())).size, all.size);
});

test("the words never change, since they name people's data", () => {
  const expected = {
    local: "local",
    "alice+tag@example.com": "alice+tag@example.com",
    Alice: "Alice~6ce697dc3ae0e755762977795009fa30",
    "backend/alice": "backend_alice~1cde20bdfd40073438149febc5d244e0",
    "https://idp.example#42": "https_idp_example_42~da6c0b63a4fbfca6f8333baf5ce7a685",
    "../..": "caller~3693a69e3421b7223e3bec283ce21cbe",
    "--force": "force~a3cba55e7f7b5390cef4c7ba7687b897",
    nul: "nul~9bbc20b02de823fcc975b54097ad8053",
  };
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((name) => [name, textOf(name)])), expected);
});
