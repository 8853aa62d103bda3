import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import fc from "fast-check";
import { folder, refusal, save, server, top } from "./rig.ts";

const arg = (text, env = {}) => server({ command: "x", args: [text] }, env).target.args[0];

test("a default stands in for a variable that is unset or empty", () => {
  const env = { A: "a", EMPTY: "" };
  assert.equal(
    arg("${A}|${env:A}|${EMPTY}|${A:-d}|${EMPTY:-d}|${B:-http://h:1}|${B:-}", env),
    "a|a||a|d|http://h:1|",
  );
  assert.equal(arg("${file:-d}"), "d");
});

test("$${ and a lone $ are text", () => {
  assert.equal(arg("$${A} $A $$ ${", { A: "a" }), "${A} $A $$ ${");
  assert.equal(arg("${A} ${ $${".padEnd(200_000, "${ "), { A: "a" }), "a ${ ${".padEnd(199_996, "${ "));
});

test("a variable's value arrives as it is, and is never expanded again", () => {
  const piece = fc.constantFrom("$", "{", "}", "${A}", "${file:x}", "$&", "$$", "\\", '"', "\n", "é");
  const value = fc.array(piece).map((pieces) => pieces.join(""));
  fc.assert(
    fc.property(value, (A) => arg("<${A}>", { A }) === `<${A}>`),
    { seed: 1 },
  );
});

test("secrets come from files and systemd credentials, without the last line break", () => {
  save("from-file\r\n", "secrets/one");
  save("from-systemd\n", "secrets/two");
  const tokens = { a: "${file:secrets/one}", b: "${credential:two}" };
  const { auth } = top({ auth: { tokens } }, { CREDENTIALS_DIRECTORY: join(folder, "secrets") });
  assert.deepEqual(auth.tokens, { a: "from-file", b: "from-systemd" });
});

test("${caller} stays in args, env and headers", () => {
  const { target } = server(
    { command: "x", args: ["${A}/${caller}"], env: { U: "${caller}" } },
    { A: "a", caller: "no" },
  );
  assert.deepEqual([target.args, target.env], [["a/${caller}"], { U: "${caller}" }]);
  assert.deepEqual(server({ url: "http://a.test", headers: { U: "${caller}" } }).target.headers, {
    u: "${caller}",
  });
});

test("an argument that names a variable of the server's own env is left for the server to expand", () => {
  const entry = { command: "x", args: ["--header", "Authorization:${AUTH}"], env: { AUTH: "Bearer ${T}" } };
  const { args, env } = server(entry, { T: "x" }).target;
  assert.deepEqual([args[1], env], ["Authorization:${AUTH}", { AUTH: "Bearer x" }]);
});

test("a header takes a variable that is not set from the server's own env", () => {
  const entry = { url: "https://a.test", headers: { A: "${T}" }, env: { T: "own" } };
  assert.equal(server(entry).target.headers.a, "own");
  assert.equal(server(entry, { T: "set" }).target.headers.a, "set");
});

for (const [fault, load, message] of [
  [
    "an unset variable",
    () => arg("${NOPE}"),
    /args\[0\] needs the environment variable NOPE, which is not set/,
  ],
  ["an inherited property", () => arg("${toString}"), /variable toString/],
  ["an unknown form", () => arg("${SECRET%x}"), /unknown or nested form; .* write \$\$\{/],
  ["a nested default", () => arg("${A:-${B}}", { B: "b" }), /unknown or nested form/],
  ["${caller} in a file's path", () => arg("${file:tokens/${caller}}"), /unknown or nested form/],
  ["${caller} as a default", () => arg("${A:-${caller}}"), /unknown or nested form/],
  ["a variable in a name", () => arg("${env:${A}}", { A: "a" }), /unknown or nested form/],
  ["a missing file", () => arg("${file:nope}"), /uses the file nope, which does not exist/],
  ["a credential outside systemd", () => arg("${credential:t}"), /add LoadCredential=t/],
  ["${caller} in a command", () => server({ command: "${caller}" }), /a\.command uses \$\{caller\}/],
  ["${caller} in a URL", () => server({ url: "http://a.test/${caller}" }), /a\.url uses \$\{caller\}/],
  ["${caller} at the top", () => top({ redis: "redis://${caller}" }), /redis uses \$\{caller\}/],
  ["${caller} from variables", () => arg("${A}${B}", { A: "SECRET${cal", B: "ler}" }), /gets the text/],
  [
    "${caller} from an envFile",
    () => server({ command: "x", envFile: save("A=${caller}", "env") }),
    /gets the text/,
  ],
  [
    "${caller} in shared sessions",
    () => server({ command: "x", env: { U: "${caller}" }, sessions: "shared" }),
    /a\.sessions must be per-caller/,
  ],
]) {
  test(`${fault} stops the start`, () => {
    assert.match(refusal(load), message);
    assert.doesNotMatch(refusal(load), /SECRET/);
  });
}
