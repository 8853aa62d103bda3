import type { Overview } from "../telemetry/activity/overview.ts";
import { endpointLabel, plural } from "./format.ts";
import { Card } from "./parts.tsx";

export function Merged({ overview: { merged, servers } }: { overview: Overview }) {
  if (merged.length === 0) return null;
  const failing = new Set(servers.filter(({ state }) => state === "failing").map(({ name }) => name));
  return (
    <Card title="Merged endpoints" total={merged.length}>
      <ul>
        {merged.map(({ name, servers, search, calls }) => {
          const down = servers.filter((server) => failing.has(server));
          return (
            <li key={name} class="row merged">
              <span class="name">
                <strong>{endpointLabel(name)}</strong> {search && <span class="muted">with search</span>}
              </span>
              <span class="muted">{plural(calls, "call")} in flight</span>
              <span class="muted members">
                {servers.join(", ")}{" "}
                {down.length > 0 && <span class="bad">· failing: {down.join(", ")}</span>}
              </span>
            </li>
          );
        })}
      </ul>
    </Card>
  );
}
