/** The three lists of calls: those that wait for an answer, those that run, and the latest. */
import { useRef, useState } from "preact/hooks";
import type { CallView, Oldest, Overview } from "../telemetry/activity/overview.ts";
import { age, duration, endpointLabel, openQuestionOf, plural, questionLabel, timeOfDay } from "./format.ts";
import { Card, Empty, labelOf, type OpenRow, Row, State, toneOf } from "./parts.tsx";
import { Timeline } from "./timeline.tsx";

const SHOWN_OLDEST = 5;

export function Waiting({ overview: { waiting, now, replica } }: { overview: Overview }) {
  return (
    <Card title="Waiting for an answer" total={waiting.total}>
      {waiting.total === 0 && <Empty>No question is open.</Empty>}
      <OldestCalls
        oldest={waiting}
        describe={(call) => {
          const { kind = "", askedAt = call.startedAt, message } = openQuestionOf(call) ?? {};
          const text = `Asks ${call.caller} for ${questionLabel(kind)}`;
          return [message ? `${text}: “${message}”` : text, age(now - askedAt)];
        }}
      />
      {replica && waiting.total > 0 && (
        <Empty>An answer that went to another replica does not show here.</Empty>
      )}
    </Card>
  );
}

export function Running({ overview: { running, now } }: { overview: Overview }) {
  return (
    <Card title="Running" total={running.total}>
      {running.total === 0 && <Empty>No call is running.</Empty>}
      <OldestCalls
        oldest={running}
        describe={({ state, caller, startedAt }) => [
          `${state === "task" ? "A task, called by" : "Called by"} ${caller}`,
          age(now - startedAt),
        ]}
      />
    </Card>
  );
}

interface OldestProps {
  oldest: Oldest;
  describe(call: CallView): [text: string, since: string];
}

function OldestCalls({ oldest: { calls, total }, describe }: OldestProps) {
  return (
    <ul>
      {calls.slice(0, SHOWN_OLDEST).map((call) => {
        const [text, since] = describe(call);
        return (
          <li key={call.id} class="row open-call">
            <span class="name">
              <code>{call.name ?? call.method}</code>{" "}
              <span class="muted">on {endpointLabel(call.server)}</span>
            </span>
            <span class={`state ${toneOf(call.state)}`}>{since}</span>
            <span class="muted about">{text}</span>
          </li>
        );
      })}
      {total > SHOWN_OLDEST && <li class="row muted">and {total - SHOWN_OLDEST} more</li>}
    </ul>
  );
}

export function LatestCalls({ overview, ...opening }: { overview: Overview } & OpenRow) {
  const [filter, setFilter] = useState("");
  const [browsing, setBrowsing] = useState(false);
  const paused = browsing || opening.open !== undefined;
  const calls = useHeldStill(allCallsIn(overview), paused);
  const words = filter.toLowerCase().split(/\s+/);
  const shown = calls.filter((call) => words.every((word) => searchTextOf(call).includes(word)));
  const tools = (
    <>
      {paused && <span class="muted">Paused while you look at a call</span>}
      <input
        type="search"
        aria-label="Filter the calls"
        placeholder="Filter by tool, caller, server or outcome"
        value={filter}
        onInput={({ currentTarget }) => {
          setFilter(currentTarget.value);
          opening.onOpen(undefined);
        }}
      />
    </>
  );
  return (
    <Card title="Latest calls" tools={tools}>
      {calls.length === 0 && (
        <Empty>
          No calls yet. Point a client at this bridge, and each request shows here with its caller, its
          outcome and its questions.
        </Empty>
      )}
      {calls.length > 0 && shown.length === 0 && <Empty>None of the latest calls fits the filter.</Empty>}
      {shown.length > 0 && (
        <div class="row call headings muted" aria-hidden="true">
          <span>Time</span>
          <span>Call</span>
          <span>Server</span>
          <span>Caller</span>
          <span class="took">Took</span>
          <span>Outcome</span>
        </div>
      )}
      <ul
        onFocusIn={({ currentTarget }) => setBrowsing(currentTarget.querySelector(":focus-visible") !== null)}
        onFocusOut={() => setBrowsing(false)}
      >
        {shown.map((call) => (
          <Row
            key={call.id}
            id={call.id}
            class="call"
            summary={<Summary call={call} now={overview.now} />}
            {...opening}
          >
            <Details call={call} overview={overview} />
          </Row>
        ))}
      </ul>
    </Card>
  );
}

function allCallsIn({ running, waiting, latest }: Overview): CallView[] {
  const byId = new Map([...latest, ...running.calls, ...waiting.calls].map((call) => [call.id, call]));
  return [...byId.values()].sort((a, b) => b.startedAt - a.startedAt);
}

/** While `still`, rows are brought up to date but none comes or goes, so that the open or focused one stays in place. */
function useHeldStill(calls: CallView[], still: boolean): CallView[] {
  const held = useRef(calls);
  held.current = still ? held.current.map((old) => calls.find(({ id }) => id === old.id) ?? old) : calls;
  return held.current;
}

function searchTextOf({ id, name = "", method, caller, server, era, state }: CallView): string {
  return [id, name, method, caller, endpointLabel(server), era, labelOf(state)].join(" ").toLowerCase();
}

function Summary({ call, now }: { call: CallView; now: number }) {
  const { startedAt, endedAt, name, method, server, caller, state, questions } = call;
  return (
    <>
      <span class="muted time">{timeOfDay(startedAt)}</span>
      <span class="name">
        <code>{name ?? method}</code>{" "}
        {name !== undefined && method !== "tools/call" && <span class="muted">{method}</span>}
        {questions.length > 0 && <span class="total">{plural(questions.length, "question")}</span>}
      </span>
      <span class="where">{endpointLabel(server)}</span>
      <span class="muted who">{caller}</span>
      <span class="muted took">{duration((endedAt ?? now) - startedAt)}</span>
      <State of={state} />
    </>
  );
}

function Details({ call, overview: { now, showsPayloads } }: { call: CallView; overview: Overview }) {
  const { id, name, caller, era, cause, payloads } = call;
  return (
    <>
      {cause && <p class={toneOf(call.state)}>{cause}</p>}
      <Timeline call={call} now={now} />
      <Payload title="Arguments" json={payloads?.arguments} />
      <Payload title="Result" json={payloads?.result} />
      <p class="muted">
        {name ?? call.method} by {caller}, a {era} client. Its id in the audit log is <code>{id}</code>.{" "}
        {!showsPayloads && (
          <>
            Arguments and results are kept only with <code>audit.payloads</code>.
          </>
        )}
        {showsPayloads && !payloads && "Its payloads are not at hand."}
      </p>
    </>
  );
}

function Payload({ title, json }: { title: string; json: string | undefined }) {
  if (json === undefined) return null;
  return (
    <>
      <h3>{title}</h3>
      <pre>{json}</pre>
    </>
  );
}
