/** The requests that clients of either era send. Any other name is a client's own text. */
const METHODS = [
  "completion/complete",
  "initialize",
  "logging/setLevel",
  "ping",
  "prompts/get",
  "prompts/list",
  "resources/list",
  "resources/read",
  "resources/subscribe",
  "resources/templates/list",
  "resources/unsubscribe",
  "server/discover",
  "subscriptions/listen",
  "tasks/cancel",
  "tasks/get",
  "tasks/list",
  "tasks/result",
  "tasks/update",
  "tools/call",
  "tools/list",
];

const LABELS = new Map(METHODS.map((method) => [method, method]));

/** One of a fixed set of names. It is never the argument itself, which may be a slice of a whole request. */
export function methodLabel(method: string): string {
  return LABELS.get(method) ?? "other";
}
