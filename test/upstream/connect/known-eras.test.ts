import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, test } from "node:test";
import { pino } from "pino";
import { stateFolder } from "../../../src/cluster/state-files.ts";
import { KnownEras } from "../../../src/upstream/connect/known-eras.ts";
import { newStateHome } from "../../support/state-directory.ts";

const FIXTURE = new URL("fixtures/era-v1.txt", import.meta.url);
const FIXTURE_NAME = "970070e02bd839c3a8e01b5c543ac99a1d9c6ce60b5b3de2bf3873003b222af4.json";
const SAVED_AT = Date.UTC(2027, 0, 1);
const HOUR_MS = 3_600_000;
const REMOTE = { kind: "url", url: "https://example.test/mcp", headers: { authorization: "Bearer hunter2" } };
const LOCAL = { kind: "command", command: "server", args: [], env: {}, cwd: "/here" };

/** One run of a bridge: it recalls, does what is asked, and gives the era for a modern client. */
async function run(act = (_eras: KnownEras) => {}, target: object = REMOTE) {
  const eras = new KnownEras({ settings: { era: "auto", target }, log: pino({ level: "silent" }) });
  await eras.recall();
  act(eras);
  await eras.saved();
  return eras.servedIn("modern");
}

beforeEach(() => {
  process.env.XDG_STATE_HOME = newStateHome();
});

test("version 1 is written as the fixture is, with nothing of the server's settings", async () => {
  await run((eras) => eras.learn("modern", false));
  assert.deepEqual(readdirSync(stateFolder("eras")), [FIXTURE_NAME]);
  const written = readFileSync(join(stateFolder("eras"), FIXTURE_NAME), "utf8");
  assert.equal(written.replace(/\d{13}/, String(SAVED_AT)), readFileSync(FIXTURE, "utf8"));
});

test("version 1 is read for a day, which using it does not prolong", async (t) => {
  mkdirSync(stateFolder("eras"), { recursive: true });
  copyFileSync(FIXTURE, join(stateFolder("eras"), FIXTURE_NAME));
  let now = SAVED_AT + 23 * HOUR_MS;
  t.mock.method(Date, "now", () => now);
  assert.equal(await run((eras) => eras.learn("modern", false)), "legacy");
  now += 2 * HOUR_MS;
  assert.equal(await run(), undefined);
});

test("a failed probe holds for its own run only", async () => {
  assert.equal(await run((eras) => eras.assumeLegacyOnly()), "legacy");
  assert.equal(await run(), undefined);
});

for (const [modern, failing] of [
  [true, "modern"],
  [false, "legacy"],
] as const) {
  test(`a failed ${failing} handshake ends what was remembered`, async () => {
    await run((eras) => eras.learn("modern", modern));
    assert.equal(await run(), failing);
    assert.equal(await run((eras) => eras.doubt(failing, false)), undefined);
    assert.equal(await run(), undefined);
  });
}

test("no earlier run keeps a legacy client from trying its own era", async () => {
  await run((eras) => {
    eras.learn("legacy", false);
    eras.learn("modern", true);
  });
  await run((eras) => assert.equal(eras.servedIn("legacy"), undefined));
});

test("an answer is for one command line, environment and directory", async () => {
  await run((eras) => eras.learn("modern", true), LOCAL);
  assert.equal(await run(undefined, LOCAL), "modern");
  for (const change of [{ args: ["--old"] }, { env: { OLD: "1" } }, { cwd: "/there" }])
    assert.equal(await run(undefined, { ...LOCAL, ...change }), undefined);
});
