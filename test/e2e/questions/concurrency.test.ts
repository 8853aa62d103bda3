// Many calls with questions on one session of a server on the official legacy SDK.

import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { startBridge } from "../../support/bridge.ts";
import { callWhileParked, interviewAtOnce } from "../../support/interviews.ts";

const server = fileURLToPath(new URL("../../servers/interview.mjs", import.meta.url));
const mcpServers = {
  cold: { command: process.execPath, args: [server] },
  parked: { command: process.execPath, args: [server] },
};
// With room for one session, a second process would fail its calls.
const bridge = await startBridge({ config: { mcpServers, limits: { sessions: 1 } } });
after(() => bridge.stop());

test(
  "200 calls on a cold session each get their own two questions, unmarked, and their own result",
  { timeout: 120_000 },
  () => interviewAtOnce(`${bridge.url}/cold`, 200),
);

test("with 50 calls parked, the same process answers a plain call", { timeout: 120_000 }, () =>
  callWhileParked(`${bridge.url}/parked`, 50),
);
