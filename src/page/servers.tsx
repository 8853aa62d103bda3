import type { Overview, ServerDetails, ServerView } from "../telemetry/activity/overview.ts";
import { age, plural } from "./format.ts";
import { Card, type OpenRow, Row, State } from "./parts.tsx";

export function Servers({ overview: { servers, now }, ...opening }: { overview: Overview } & OpenRow) {
  return (
    <Card title="Servers" total={servers.length}>
      <ul>
        {servers.map((server) => (
          <Row
            key={server.name}
            id={server.name}
            class="server"
            summary={<Summary server={server} now={now} />}
            {...opening}
          >
            {server.details ? (
              <Details {...server.details} hasProcess={server.transport === "stdio"} />
            ) : (
              <p class="muted">Loading…</p>
            )}
          </Row>
        ))}
      </ul>
    </Card>
  );
}

function Summary({ server, now }: { server: ServerView; now: number }) {
  const { name, state, transport, eras, sessions, parked, tasks, lastError } = server;
  const held = [
    plural(sessions, "session"),
    parked > 0 && `${parked} parked`,
    tasks > 0 && plural(tasks, "task"),
  ];
  return (
    <>
      <span class="name">
        <strong>{name}</strong>{" "}
        <span class="muted">
          {transport} · {eras.join(" and ") || "era not known yet"}
        </span>
      </span>
      <span class="muted held">{held.filter(Boolean).join(" · ")}</span>
      <State of={state} />
      {lastError && (
        <span class={`last-error ${state === "failing" ? "bad" : "muted"}`}>
          {lastError.message} <span class="muted when">· {age(now - lastError.at)} ago</span>
        </span>
      )}
    </>
  );
}

function Details({ stderr, tools, hasProcess }: ServerDetails & { hasProcess: boolean }) {
  return (
    <>
      {hasProcess && <h3>Recent stderr</h3>}
      {hasProcess &&
        (stderr.length > 0 ? <pre>{stderr.join("\n")}</pre> : <p class="muted">It has written nothing.</p>)}
      <h3>Tools</h3>
      {tools?.length ? (
        <dl class="tools">
          {tools.map(({ name, description }) => (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{description}</dd>
            </div>
          ))}
        </dl>
      ) : (
        <p class="muted">{tools ? "It has none." : "They appear once a client has listed them."}</p>
      )}
    </>
  );
}
