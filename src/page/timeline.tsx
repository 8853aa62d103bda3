import type { CallView } from "../telemetry/activity/overview.ts";
import { duration, questionLabel } from "./format.ts";
import { labelOf, toneOf } from "./parts.tsx";

const ANSWERS: Readonly<Record<string, string>> = {
  accept: "accepted",
  decline: "declined",
  cancel: "cancelled",
  error: "answered with an error",
};

/** A call's rounds and questions, each as a bar on the call's own span of time. */
export function Timeline({ call, now }: { call: CallView; now: number }) {
  const end = call.endedAt ?? now;
  const rounds = call.rounds.map(({ method, startedAt, endedAt = end, outcome = "running" }) => ({
    text: `${method}: ${labelOf(outcome).toLowerCase()}`,
    tone: outcome === "input_required" ? "busy" : toneOf(outcome),
    from: startedAt,
    to: endedAt,
  }));
  const questions = call.questions.map(
    ({ kind, message, askedAt, answeredAt = end, action = "no answer" }) => ({
      text: `${message ? `“${message}”` : `Asked for ${questionLabel(kind)}`}: ${ANSWERS[action] ?? action}`,
      tone: "warn",
      from: askedAt,
      to: answeredAt,
    }),
  );
  const steps = [...rounds, ...questions].sort((a, b) => a.from - b.from);
  const share = (ms: number) => `${(100 * ms) / Math.max(end - call.startedAt, 0.001)}%`;
  return (
    <ol class="timeline" aria-label="Rounds">
      {steps.map(({ text, tone, from, to }, index) => (
        <li key={index}>
          <span>{text}</span>
          <span class="track">
            <span class={tone} style={{ left: share(from - call.startedAt), width: share(to - from) }} />
          </span>
          <span class="muted took">{duration(to - from)}</span>
        </li>
      ))}
    </ol>
  );
}
