import assert from "node:assert/strict";
import { test } from "node:test";
import { onSockets } from "../../src/cli/sockets.ts";
import { refusal, top } from "../config/rig.ts";

const on = (host, keys = {}) => onSockets(top(keys), { main: { fd: 3, bound: { host, port: 7 } } });

test("an inherited socket beyond loopback needs authentication, though listen is on loopback", () => {
  for (const host of ["0.0.0.0", "::", "192.0.2.1"]) {
    assert.match(
      refusal(() => on(host)),
      /^The inherited socket on .* is beyond loopback, with no authentication/,
    );
    assert.deepEqual(on(host, { auth: { tokens: { ci: "secret" } } }).listen, {
      host,
      port: 7,
      path: "/mcp",
    });
  }
  for (const host of ["127.0.0.1", "::1", "::ffff:127.0.0.1"]) assert.equal(on(host).listen.host, host);
});
