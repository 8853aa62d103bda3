import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { WebSocketServer } from "ws";
import { Cookies } from "../../src/transport/cookies.ts";
import { connect, listen, remote } from "./rig.ts";

const SERVER = new URL("https://mcp.example.test/api/mcp");

test("cookies follow their paths and expiry, yield to configured ones, and survive as JSON", () => {
  const cookies = new Cookies();
  assert.equal(cookies.header(SERVER, undefined), undefined);
  cookies.store(SERVER, ["LB=1; Secure", "key=theirs", "far=1; Path=/other", "gone=1", "no cookie"]);
  cookies.store(SERVER, ["LB=2; Secure", "gone=; Max-Age=0", "alien=1; Domain=other.test"]);
  const restored = new Cookies(JSON.parse(JSON.stringify(cookies)));
  for (const jar of [cookies, restored]) assert.equal(jar.header(SERVER, "key=ours"), "key=ours; LB=2");
});

test("a server cannot make the jar grow without bound", () => {
  const cookies = new Cookies();
  for (let n = 0; n < 200; n++)
    cookies.store(SERVER, [`name${n}=1`, `same=1; Path=/${n}`, `big=${"x".repeat(5000)}`]);
  assert.equal(cookies.toJSON().cookies.length, 50);
});

test("a WebSocket's upgrade follows a redirect, with the cookie that came with it", async (t) => {
  const server = createServer();
  const verifyClient = ({ req }, decide) =>
    decide(req.url === "/node", 307, "Moved", { Location: "/node", "Set-Cookie": "LB=1" });
  const accepted = once(new WebSocketServer({ server, verifyClient }), "connection");
  await connect(t, remote(`ws://${await listen(t, server)}/mcp`));
  assert.equal((await accepted)[1].headers.cookie, "LB=1");
});
