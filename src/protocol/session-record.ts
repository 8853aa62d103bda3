import type { Call } from "./call.ts";
import { detached } from "./json/bytes.ts";
import { Fields } from "./json/fields.ts";
import type { Reply } from "./message.ts";
import { LOG_LEVELS } from "./meta.ts";
import { noToolState } from "./tool-state.ts";

/** All that a legacy client's session is. A new connection, or a new server, can take it up from this. */
export class SessionRecord {
  /** The params of the client's `initialize`. */
  readonly initialize: Fields;
  logLevel: string | undefined;
  readonly subscriptions = new Set<string>();
  toolState = noToolState();

  constructor(initialize: Fields) {
    this.initialize = initialize;
  }

  /** Takes note of a request that has succeeded. */
  note({ method, params }: Call): void {
    if (method === "logging/setLevel")
      this.logLevel = LOG_LEVELS.find((level) => level === params.string("level"));
    else if (method === "resources/subscribe") this.subscriptions.add(detached(params.string("uri") ?? ""));
    else if (method === "resources/unsubscribe") this.subscriptions.delete(params.string("uri") ?? "");
  }

  /** Repeats the client's log level and subscriptions to a session that has just been initialised. */
  async restore(send: (method: string, params: Fields) => Promise<Reply>): Promise<void> {
    if (this.logLevel) await send("logging/setLevel", Fields.of({ level: this.logLevel }));
    await Promise.all([...this.subscriptions].map((uri) => send("resources/subscribe", Fields.of({ uri }))));
  }
}
