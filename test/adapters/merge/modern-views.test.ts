import assert from "node:assert/strict";
import { test } from "node:test";
import { Copies } from "../../../src/adapters/merge/copies.ts";
import { TOOLS } from "../../../src/adapters/merge/kinds.ts";
import { MAX_VIEWS, ModernViews } from "../../../src/adapters/merge/modern-views.ts";
import { Fields } from "../../../src/protocol/json/fields.ts";
import { profileOf } from "../../../src/protocol/profile.ts";
import { virtualClock } from "../../support/virtual-clock.ts";

const HOUR_MS = 3_600_000;
const app = (name) => ({
  name,
  inputSchema: { type: "object" },
  _meta: { ui: { resourceUri: "ui://page" } },
});

/** Two servers, of which the first has an app. */
function scene() {
  const clock = virtualClock();
  const files = new Map();
  const asked = [];
  const tools = { a: [app("show")], b: [] };
  const members = Object.keys(tools).map((name) => ({
    name,
    prefix: `${name}__`,
    admits: () => true,
    listsDependOn: async () => name,
    screen: (call, answer) => answer(call),
    async consult({ method }) {
      asked.push(method);
      return {
        result: Fields.of(method === TOOLS.method ? { tools: tools[name] } : { capabilities: { tools: {} } }),
      };
    },
  }));
  const remembered = {
    recall: async (key) => files.get(key),
    remember: (key, results) => files.set(key, { results, ageMs: 0 }),
  };
  const shared = { clock, members, remembered, cluster: {}, copies: new Copies(), overdue: new WeakSet() };
  const views = new ModernViews(shared, HOUR_MS);
  function client(name, capabilities = {}) {
    const profile = profileOf(Fields.of(capabilities).json);
    const call = { caller: { name }, revision: "2026-07-28", profile, params: Fields.EMPTY };
    const view = () => views.viewOf(call);
    return { call, view, list: async () => (await view().listing(call, TOOLS, true)).result };
  }
  return { clock, members, tools, asked, client };
}

test("callers who get the same lists share one merged list, unless their URIs differ", async () => {
  const { client, members } = scene();
  const [ann, bob, cy] = ["ann", "bob", "cy"].map((name) => client(name));
  cy.view().uris.listed(members[1], "ui://page");
  assert.equal(await ann.list(), await bob.list());
  assert.match((await cy.list()).json, /ui:\/\/a\.mcp-bridge\/page/);
  assert.equal(bob.view().uris.listed(members[1], "ui://page"), "ui://b.mcp-bridge/page");
});

test("a caller who comes back after idleMs gets its list with no server started, and its links still work", async () => {
  const { client, clock, members, asked } = scene();
  const ann = client("ann");
  const list = await ann.list();
  ann.view().uris.listed(members[1], "note://1");
  await new Promise(setImmediate);
  asked.length = 0;
  clock.advance(2 * HOUR_MS);
  assert.deepEqual([(await ann.list()).json, asked], [list.json, []]);
  assert.equal((await ann.view().uris.resolve(ann.call, "note://1")).source.member.name, "b");
});

test("a server that the rules hid during a list is in the first list after they allow it again", async () => {
  const { client, members } = scene();
  const [member] = members;
  const ann = client("ann");
  const allowed = { ...member };
  const listing = ann.list();
  Object.assign(member, { admits: () => false, consult: async () => ({ error: Fields.EMPTY }) });
  ann.view().reloaded();
  await listing;
  Object.assign(member, allowed);
  ann.view().reloaded();
  assert.match((await ann.list()).json, /a__show/);
});

test("a long link leads to its server too, and is marked if another server gives it", async () => {
  const { client, members } = scene();
  const [ann, uri] = [client("ann"), `note://${"x".repeat(1000)}`];
  const { uris } = ann.view();
  assert.equal(uris.listed(members[1], uri), uri);
  assert.equal((await uris.resolve(ann.call, uri)).source.member.name, "b");
  assert.match(uris.listed(members[0], uri), /^note:\/\/a\.mcp-bridge\//);
});

test("a URI that has left a server's list stays that server's", async () => {
  const { client, members, tools } = scene();
  const ann = client("ann");
  await ann.list();
  tools.b.push(tools.a.pop());
  assert.match((await ann.list()).json, /ui:\/\/b\.mcp-bridge\/page/);
  assert.equal((await ann.view().uris.resolve(ann.call, "ui://page")).source.member, members[0]);
});

test("a view is dropped after a day without a request or a listen", () => {
  const { client, clock } = scene();
  const clients = ["gone", "busy", "listening"].map((name) => client(name));
  const before = clients.map(({ view }) => view());
  before[2].watchers.add({});
  clock.advance(20 * HOUR_MS);
  clients[1].view();
  clock.advance(5 * HOUR_MS);
  assert.deepEqual(
    clients.map(({ view }, at) => view() === before[at]),
    [false, true, true],
  );
});

test("a caller who goes past the limit of views loses its own, and nobody else's", () => {
  const { client } = scene();
  const ann = client("ann");
  const hers = ann.view();
  const greedy = (at) => client("greedy", { extensions: { [`example.com/${at}`]: {} } }).view();
  const first = greedy(1);
  for (let at = 2; at < MAX_VIEWS; at++) greedy(at);
  assert.equal(greedy(1), first);
  greedy(MAX_VIEWS);
  assert.deepEqual([greedy(1) === first, ann.view() === hers], [false, true]);
});
