// What takes apart the text of providers, servers, clients and stores, on random input.

import assert from "node:assert/strict";
import { posix } from "node:path";
import { test } from "node:test";
import fc from "fast-check";
import { decodeJwt, UnsecuredJWT } from "jose";
import { jwtCaller, personCaller, tokenCaller } from "../../src/auth/inbound/caller-names.ts";
import { metadataUrl, requestedUrl } from "../../src/auth/inbound/resource.ts";
import { excerpt } from "../../src/auth/oauth/failure.ts";
import { demandOf } from "../../src/auth/oauth/provider/challenge.ts";
import {
  ProviderMetadata,
  Registration,
  ResourceMetadata,
  read,
  readDocument,
  Tokens,
} from "../../src/auth/oauth/provider/documents.ts";
import { formatStored, parseStored } from "../../src/auth/oauth/storage/grants.ts";
import { UnreadableCredentials } from "../../src/auth/oauth/storage/store.ts";
import { pathOf } from "../../src/downstream/http/router.ts";
import { WELL_KNOWN } from "../../src/downstream/http/well-known.ts";
import { Fields } from "../../src/protocol/json/fields.ts";
import { Rules } from "../../src/routing/access/rules.ts";
import { keyIn, sendUnmarked } from "../../src/routing/forwarded/handles.ts";
import { keyOf } from "../../src/upstream/seats.ts";
import { subjectOf } from "../../src/upstream/subject.ts";

const RUNS = { seed: 11, numRuns: 150 };
const holds = (...parts) =>
  fc.assert(
    fc.asyncProperty(...parts.slice(0, -1), async (...values) => parts.at(-1)(...values)),
    RUNS,
  );
const textOf = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 12, size: "max" });
const anyText = fc.string({ unit: "binary" });
const word = fc.string({ unit: "binary", minLength: 1 });
const headerText = fc.string({
  unit: fc
    .integer({ min: 32, max: 255 })
    .filter((code) => code !== 127)
    .map(String.fromCharCode),
});

test("a challenge gives the scope and metadata of its Bearer part, whatever stands around that", () => {
  const scope = fc.stringMatching(/^[\w:./-]+( [\w:./-]+)*$/);
  const other = fc.constantFrom("", 'Basic realm="a"', 'DPoP algs="ES256", scope="other"', "Negotiate");
  const filler = fc.subarray([
    'realm="a, b"',
    'error="invalid_token"',
    'error_description="needs scope=admin"',
    'x_scope="no"',
  ]);
  return holds(scope, other, other, filler, (scope, before, after, filler) => {
    const bearer = `Bearer ${[...filler, `scope="${scope}"`, 'resource_metadata="https://a.test/m"'].join(", ")}`;
    const challenge = [before, bearer, after].filter(Boolean).join(", ");
    assert.deepEqual(demandOf(challenge), { scope, resourceMetadata: "https://a.test/m" });
  });
});

test("any challenge gives a demand that can be stored", () => {
  const parts = fc.array(
    fc.oneof(headerText, fc.constantFrom("Bearer ", "scope=", "resource_metadata=", '"', ",", "a:")),
  );
  return holds(parts, (parts) => {
    const unmet = demandOf(parts.join(""));
    assert.equal(
      JSON.stringify(parseStored(formatStored({ grants: [], unmet })).unmet),
      JSON.stringify(unmet),
    );
  });
});

test("a token reply reads the same as JSON and as a form", () =>
  holds(word, word, fc.nat(), async (access_token, scope, expires_in) => {
    const tokens = { access_token, scope, expires_in };
    for (const body of [JSON.stringify(tokens), String(new URLSearchParams(tokens))])
      assert.deepEqual(read(Tokens, await readDocument(new Response(body))), tokens);
  }));

test("any document is read or passed over, and its endpoints are URLs", () => {
  const schemas = [ProviderMetadata, Registration, ResourceMetadata, Tokens];
  const names = fc.constantFrom("__proto__", ...schemas.flatMap(({ entries }) => Object.keys(entries)));
  const documents = fc.dictionary(
    names,
    fc.oneof(fc.constantFrom(null, "", "a", 1, true, [], ["a"], [1], {}), fc.constant("https://a.test")),
    { maxKeys: 12, size: "max" },
  );
  return holds(fc.oneof(documents.map(JSON.stringify), anyText), async (body) => {
    const members = await readDocument(new Response(body));
    for (const [name, value] of schemas.flatMap((schema) => Object.entries(read(schema, members) ?? {})))
      assert.ok(!name.endsWith("_endpoint") || value === undefined || URL.canParse(value));
  });
});

test("stored credentials come back whole, and damaged ones give an error that quotes nothing", () =>
  holds(anyText, fc.nat(), anyText, (text, at, damage) => {
    const stored = {
      grants: [{ issuer: text, resource: text, client: { id: text }, accessToken: "SECRET" }],
    };
    const written = formatStored(stored);
    assert.deepEqual(parseStored(written), stored);
    const cut = at % written.length;
    try {
      assert.ok(Array.isArray(parseStored(written.slice(0, cut) + damage + written.slice(cut + 1)).grants));
    } catch (error) {
      assert.ok(error instanceof UnreadableCredentials && !error.message.includes("SECRET"));
    }
  }));

test("a provider's words hold nothing that a terminal obeys", () =>
  holds(fc.string({ unit: fc.nat(0xa0).map(String.fromCharCode) }), (text) => {
    assert.doesNotMatch(excerpt(text), /\p{Cc}/u);
    assert.equal(JSON.parse(excerpt(text)), text);
  }));

test("callers of different kinds or names never get the same name", () => {
  const name = textOf("a", "/", "#", "%", "2F", "local", "\u012f")
    .map((name) => name.slice(0, 5))
    .filter((name) => name !== "");
  return holds(fc.uniqueArray(name, { maxLength: 6 }), (names) => {
    const tokens = names
      .slice(0, 3)
      .filter((name) => name !== "local")
      .map(tokenCaller);
    const holders = [...tokens, ...names.map((sub) => jwtCaller("https://a", sub))];
    const people = ["local", ...holders].flatMap((by) =>
      names.map((person) => personCaller(person, by, new Set(tokens))),
    );
    const all = ["local", ...holders, ...people];
    assert.equal(new Set(all).size, all.length);
  });
});

test("no Host or path ends the quotes around a challenge's metadata URL", () =>
  holds(fc.oneof(headerText, textOf("a", ":", "[", "]", ".", "1")), headerText, (host, path) => {
    const request = { url: `/${path}`, headers: { host, "x-forwarded-host": host }, socket: {} };
    assert.match(metadataUrl(requestedUrl(request, { audience: "a" }, true)), /^https?:\/\/[!#-[\]-~]+$/);
  }));

test("no path of a server's document leads out of it, even if it is decoded twice", () =>
  holds(textOf("/", "/a", "..", "%2e", "%2F", "%5c", "%25", "2F", "\\"), (rest) => {
    const path = pathOf(`/.well-known/oauth-a/a${rest}`);
    if (!WELL_KNOWN.test(path)) return;
    const decoded = unescape(unescape(new URL(path, "http://a.test").pathname)).replaceAll("\\", "/");
    assert.match(posix.normalize(decoded), /^\/\.well-known\/oauth-a\/a/);
  }));

test("a JWT's subject is the one that jose reads, and any other header has none", () => {
  const claims = fc.record({
    iss: fc.constantFrom("a", "b"),
    sub: fc.oneof(fc.constantFrom("1", "2"), word),
    jti: anyText,
  });
  const jwt = claims.map((claims) => new UnsecuredJWT(claims).encode());
  const subject = (authorization) => subjectOf({ headers: { authorization } });
  return holds(jwt, jwt, textOf("a", ".", " ", "e30", "bnVsbA"), (one, other, junk) => {
    const [a, b] = [one, other].map(decodeJwt);
    assert.equal(subject(`Bearer ${one}`) === subject(other), a.iss === b.iss && a.sub === b.sub);
    assert.equal(subject(junk), undefined);
  });
});

test("a handle comes back from its client as it was, with the key of its seat", () =>
  holds(word, anyText, fc.boolean(), async (handle, token, isTask) => {
    const key = keyOf("local", { token });
    const [method, name] = isTask ? ["tasks/get", "taskId"] : ["tools/call", "requestState"];
    const first = { method, params: Fields.EMPTY };
    const { result } = await sendUnmarked(first, key, async () => ({
      result: Fields.of({ [name]: handle }),
    }));
    const later = { method, params: result };
    assert.equal(keyIn(later), key);
    const echo = await sendUnmarked(later, key, async ({ params }) => ({
      result: Fields.of({ seen: params.string(name) }),
    }));
    assert.equal(echo.result.string("seen"), handle);
  }));

test("a claim is found under the path of its names, with or without dots in those", () =>
  holds(fc.array(textOf("a", ".", "/"), { minLength: 1, maxLength: 4 }), (names) => {
    const claims = names.reduceRight((inner, name) => ({ [name]: inner }), ["yes"]);
    const allows = (wanted) =>
      new Rules([{ servers: ["*"], claims: { [names.join(".")]: wanted } }]).permitOf(
        { name: "a", claims },
        "s",
      );
    assert.deepEqual([Boolean(allows("yes")), Boolean(allows("no"))], [true, false]);
  }));
