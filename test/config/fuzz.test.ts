// Whatever a file holds, it gives the right settings or a ConfigError.

import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { ConfigError } from "../../src/config/error.ts";
import { readJson } from "../../src/config/json.ts";
import { parseSentinelUrl } from "../../src/config/redis.ts";
import { Bridge } from "../../src/config/schema/bridge.ts";
import { Server } from "../../src/config/schema/server.ts";
import { splitWords } from "../../src/config/words.ts";
import { matchesAny } from "../../src/runtime/glob.ts";
import { fromArgs, fromFile, save } from "./rig.ts";

const RUNS = { seed: 1, numRuns: 60 };
const FILES = [
  "config.json",
  ".mcp.json",
  ".claude.json",
  "settings.json",
  "mcp-config.json",
  ".vscode/mcp.json",
];

const oneOf = (words) => fc.constantFrom(...words.split(" "));
const joined = (piece, maxLength = 6) => fc.array(piece, { maxLength }).map((pieces) => pieces.join(""));
const anyText = fc.string({ unit: "grapheme" });

/** Undefined if the settings are refused. Any other error is a fault. */
function unlessRefused(load) {
  try {
    return load();
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    // A file that is missing is named.
    assert.doesNotMatch(error.message.replace(/envFile names .*/s, ""), /hunter2|undefined|\[object /);
    return undefined;
  }
}

test("comments, trailing commas and line ends change nothing in a file's value", () => {
  const filler = fc.constantFrom("", " ", "\r\n", "\t", '// "a": {\n', "/* ] \n */");
  const write = (value, gap) => {
    if (value === null || typeof value !== "object") return JSON.stringify(value);
    const members = Object.entries(value).map(([key, member]) => {
      const name = Array.isArray(value) ? "" : `${JSON.stringify(key)}${gap()}:`;
      return `${gap()}${name}${gap()}${write(member, gap)}${gap()},`;
    });
    return Array.isArray(value) ? `[${members.join("")}]` : `{${members.join("")}}`;
  };
  fc.assert(
    fc.property(fc.jsonValue({ stringUnit: "binary" }), fc.infiniteStream(filler), (value, gaps) => {
      const read = readJson(save(write(value, () => gaps.next().value)));
      assert.equal(JSON.stringify(read), JSON.stringify(value));
    }),
    RUNS,
  );
});

test("a damaged file is refused with its line and column, or is read as JSON.parse reads it", () => {
  const damage = fc.tuple(fc.nat(), fc.nat(2), joined(oneOf('{ } [ ] " \\ : 0 - e . \u00a0 \n \0'), 2));
  fc.assert(
    fc.property(fc.json(), damage, (json, [place, cut, inserted]) => {
      const at = place % json.length;
      const text = json.slice(0, at) + inserted + json.slice(at + cut);
      let read: unknown;
      try {
        read = readJson(save(text));
      } catch (error) {
        return assert.match(error.message, /config\.json:\d+:\d+: /);
      }
      if (!/,\s*[\]}]|\/[/*]/.test(text))
        assert.equal(JSON.stringify(read), JSON.stringify(JSON.parse(text)));
    }),
    RUNS,
  );
});

test("any mix of the programs' keys and values loads or is refused, and no refusal quotes a value", () => {
  const text = fc.oneof(
    oneOf("a * stdio sse local client single caller token_exchange http://a.test/mcp redis://a file:///a"),
    joined(
      oneOf("$ { } ${ ${A} $A ${caller} ${input:a} :- ~ / \\ ' \" ( http:// @ % \0 \u00a0 \n").chain(
        (piece) => fc.constantFrom(piece, " "),
      ),
    ),
    oneOf("hunter2 ${A}hunter2 http://u:hunter2@a.test http://u:hunter2@[ redis://:hunter2@a:x"),
  );
  const ownKeys = fc.constantFrom(...Object.keys(Bridge.entries), ...Object.keys(Server.entries));
  const foreignKeys = oneOf(
    "transport transportType httpUrl serverUrl includeTools excludeTools enabled sandbox oauthClient oauthScopes oauthGrantType mcp servers permissions projects inputs admin",
  );
  const innerKeys = oneOf(
    "a __proto__ allow deny exclude allowed excluded servers tokens jwt issuer audience id default CLIENT_ID scopes audiences tokenUrl clientId clientSecret grant identity command url file mcpServers",
  );
  const { value } = fc.letrec((again) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      text,
      fc.constantFrom(null, true, false, 0, 1, -1.5),
      fc.array(again("value"), { maxLength: 2 }),
      fc.dictionary(innerKeys, again("value"), { maxKeys: 3 }),
    ),
  }));
  const keys = (maxKeys) => fc.dictionary(fc.oneof(ownKeys, foreignKeys), value, { maxKeys });
  const target = fc.constantFrom({ command: "x" }, { url: "https://a.test/mcp" }, {});
  fc.assert(
    fc.property(fc.constantFrom(...FILES), keys(1), target, keys(2), (name, top, target, entry) => {
      const file = save({ mcpServers: { a: { ...target, ...entry } }, ...top }, name);
      unlessRefused(() => fromArgs(["--config", file], { A: "hunter2" }));
    }),
    RUNS,
  );
});

test("a tool is offered only if every restriction in the file allows it", () => {
  const TOOLS = ["read", "write", "drop"];
  const lists = (keys) => fc.dictionary(oneOf(keys), fc.subarray(TOOLS), { maxKeys: 2 });
  const only = lists("includeTools enabledTools allowedTools allowed_tools tools");
  const not = lists("excludeTools disabledTools blockedTools deniedTools disallowedTools");
  fc.assert(
    fc.property(only, not, fc.subarray(TOOLS), fc.subarray(TOOLS), (only, not, gemini, claude) => {
      const { allow = ["*"], deny } = fromFile({
        tools: { exclude: gemini.map((tool) => `mcp_db_${tool}`) },
        permissions: { deny: [...claude.map((tool) => `mcp__db__${tool}(x)`), "mcp__other"] },
        mcpServers: { db: { command: "x", ...only, ...not } },
      }).servers.get("db").tools;
      const denied = [...Object.values(not), gemini, claude].flat();
      assert.deepEqual(
        TOOLS.filter((tool) => matchesAny(allow, tool) && !matchesAny(deny, tool)),
        TOOLS.filter(
          (tool) => Object.values(only).every((list) => list.includes(tool)) && !denied.includes(tool),
        ),
      );
    }),
    RUNS,
  );
});

test("in Gemini CLI's file, $NAME is its value if it is set, and otherwise stays as it was written", () => {
  const pieces = fc.array(fc.constantFrom("$A-", "${A}", "$UNSET-", "$$A-", "$1", "$-", "{", "}", "é"));
  const expected = (piece) => ({ "$A-": "<$B>-", "${A}": "<$B>" })[piece] ?? piece;
  fc.assert(
    fc.property(pieces, (pieces) => {
      const file = save({ mcpServers: { a: { command: "x", args: [pieces.join("")] } } }, "settings.json");
      const { args } = fromArgs(["--config", file], { A: "<$B>", B: "no" }).servers.get("a").target;
      assert.deepEqual(args, [pieces.map(expected).join("")]);
    }),
    RUNS,
  );
});

test("a command line gives back the words that were quoted into it, with their backslashes", () => {
  const bare = joined(oneOf("a é \\ / $ # * = :")).map((word) => `${word}z`);
  const quoted = joined(fc.oneof(oneOf("a \\ $ # `"), fc.constant(" ")));
  const word = fc.oneof(
    bare.map((word) => [word, word]),
    fc.tuple(quoted, oneOf(`' "`)).map(([word, quote]) => [word, quote + word + quote]),
  );
  fc.assert(
    fc.property(fc.array(word), (words) =>
      assert.deepEqual(
        splitWords(words.map(([, typed]) => typed).join(" ")),
        words.map(([meant]) => meant),
      ),
    ),
    RUNS,
  );
});

test("a Sentinel URL gives back its hosts, and each password to its own party", () => {
  const host = fc.tuple(oneOf("a b.example 10.0.0.1 [::1]"), fc.option(fc.integer({ min: 1, max: 65_535 })));
  fc.assert(
    fc.property(fc.array(host, { minLength: 1 }), anyText, anyText, (hosts, primary, sentinel) => {
      const list = hosts.map(([name, port]) => (port ? `${name}:${port}` : name));
      const [own, theirs] = [primary, sentinel].map(encodeURIComponent);
      const { sentinels, urlAt } = parseSentinelUrl(
        `redis+sentinel://:${own}@${list}/main?sentinel_password=${theirs}`,
      );
      const read = (text) => [new URL(text).host, decodeURIComponent(new URL(text).password)];
      assert.deepEqual(
        sentinels.map(read),
        hosts.map(([name, port]) => [`${name}:${port ?? 26379}`, sentinel]),
      );
      assert.deepEqual(read(urlAt("p", "1")), ["p:1", primary]);
    }),
    RUNS,
  );
});

test("a Sentinel URL that is accepted gives only URLs that can be used", () => {
  const rest = joined(oneOf("a : @ , / ? # % %40 [ ] 1 = & + sentinel_password= /main \\"), 10);
  fc.assert(
    fc.property(rest, rest, (before, after) => {
      const monitored = parseSentinelUrl(`redis+sentinel://${before}a/main${after}`);
      for (const text of monitored ? [...monitored.sentinels, monitored.urlAt("p", "1")] : []) {
        const { username, password } = new URL(text);
        decodeURIComponent(username + password);
      }
    }),
    RUNS,
  );
});
