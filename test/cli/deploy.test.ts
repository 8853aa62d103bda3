import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { ROOT } from "./rig.ts";

const read = (file) => readFileSync(join(ROOT, file), "utf8");
const numberIn = (text, pattern) => Number(pattern.exec(text)[1]);

for (const files of [
  ["kubernetes/sidecar.yaml"],
  ["compose/compose.yaml", "compose/config.json"],
  ["team/compose.yaml", "team/config.json"],
]) {
  test(`in deploy/${files[0]}, a stopping replica has Redis and outlasts its open questions`, () => {
    const text = files.map((file) => read(`deploy/${file}`)).join("\n");
    const [parkMs, drainMs] = [/"parkMs": (\d+)/, /"drainMs": (\d+)/].map((key) => numberIn(text, key));
    const grace = numberIn(
      text,
      /(?:terminationGracePeriodSeconds|\n {2}bridge:.*?stop_grace_period): (\d+)/s,
    );
    const pause = Number(/"sleep", "(\d+)"/.exec(text)?.[1] ?? 0);
    assert.match(text, /MCP_BRIDGE_REDIS\b.*redis:\/\//);
    assert.ok(parkMs < drainMs && drainMs < (grace - pause) * 1000);
  });
}

test("the examples name this version's image and tarball", () => {
  const examples = [
    "deploy/kubernetes/sidecar.yaml",
    "docs/sidecar.md",
    "docs/systemd.md",
    "docs/desktop.md",
  ];
  const named = examples.flatMap((file) => read(file).match(/(?<=mcp-bridge[:-])\d+\.\d+\.\d+/g) ?? []);
  assert.deepEqual(new Set(named), new Set([JSON.parse(read("package.json")).version]));
});
