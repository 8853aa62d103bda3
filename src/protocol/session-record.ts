import { randomBytes } from "node:crypto";
import type { Call } from "./call.ts";
import { detached, type Json } from "./json/bytes.ts";
import { Fields } from "./json/fields.ts";
import type { Reply } from "./message.ts";
import { LOG_LEVELS } from "./meta.ts";
import { afterLoss, noToolState, type ToolState } from "./tool-state.ts";

const FORMAT = 1;

/** What a client has on one server. */
interface StoredPart {
  readonly id: string;
  readonly toolState: ToolState;
  readonly portable?: boolean;
}

/** It is a stored format: add to it, and change nothing. */
interface StoredRecord extends StoredPart {
  readonly version: number;
  readonly initialize: Json;
  readonly revision: string | undefined;
  readonly announced: readonly string[];
  readonly logLevel: string | undefined;
  readonly subject?: string | undefined;
  readonly subscriptions: readonly string[];
  readonly members: readonly (readonly [server: string, part: StoredPart])[];
}

/** All that a legacy client's session is. A new connection, server or process can take it up from this. */
export class SessionRecord {
  /** The params of the client's `initialize`. */
  readonly initialize: Fields;
  /** Names the client's session on its server, so that another replica can find that. */
  id = newId();
  /** Where it began: in this process, in another, or on a connection that it cannot outlive. */
  origin: "connection" | "here" | "elsewhere" = "connection";
  /** The revision that the client was told. */
  revision: string | undefined;
  /** For each list that the server offered, the notification that says it has changed. */
  announced: readonly string[] = [];
  logLevel: string | undefined;
  /** That of the forwarded credential which began it, if that names one. */
  subject: string | undefined;
  readonly subscriptions = new Set<string>();
  toolState = noToolState();
  /** Whether the client's session on its server waits for the next replica. */
  portable = false;
  /** Saves the record, if it is kept anywhere. Never rejects. */
  save: () => Promise<void> | undefined = () => undefined;
  readonly #members = new Map<string, SessionRecord>();
  /** The tool state that was saved last. */
  #saved = noToolState();
  #handedOver = false;

  constructor(initialize: Fields) {
    this.initialize = initialize;
  }

  /** Undefined unless `text` is what `format` gave, in a version that this release reads. */
  static parse(text: string): SessionRecord | undefined {
    const stored: StoredRecord = JSON.parse(text);
    const initialize = stored.version === FORMAT ? Fields.parse(stored.initialize) : undefined;
    if (!initialize) return undefined;
    const record = new SessionRecord(initialize).#withPart(stored);
    record.revision = stored.revision;
    record.announced = stored.announced;
    record.logLevel = stored.logLevel;
    record.subject = stored.subject;
    for (const uri of stored.subscriptions) record.subscriptions.add(uri);
    for (const [server, part] of stored.members) record.member(server).#withPart(part);
    return record;
  }

  format(): string {
    return JSON.stringify({
      version: FORMAT,
      ...this.#part,
      initialize: this.initialize.json,
      revision: this.revision,
      announced: this.announced,
      logLevel: this.logLevel,
      subject: this.subject,
      subscriptions: [...this.subscriptions],
      members: Array.from(this.#members, ([server, member]) => [server, member.#part]),
    } satisfies StoredRecord);
  }

  /** Another process goes on with the session, so ending it here must not end it on its server. */
  get handedOver(): boolean {
    return this.#handedOver;
  }

  /** Whether some server has things for the client even while it sends nothing, so that a connection is due at once. */
  get awaitsConnection(): boolean {
    return this.subscriptions.size > 0 || [this, ...this.#members.values()].some(({ portable }) => portable);
  }

  handOver(): void {
    this.#handedOver = true;
    for (const member of this.#members.values()) member.handOver();
  }

  /**
   * The record of the client's session on one server of a merged endpoint. Its subscriptions are not saved:
   * restoring those of this record makes them again.
   */
  member(server: string): SessionRecord {
    const member = this.#members.get(server) ?? new SessionRecord(this.initialize);
    if (member.origin === "connection" && this.origin !== "connection") member.origin = "here";
    member.logLevel = this.logLevel;
    member.save = () => this.save();
    this.#members.set(server, member);
    return member;
  }

  forgetMember(server: string): void {
    this.#members.delete(server);
  }

  /** Another server has taken the place of the one that the session was on. */
  replaceServer(): void {
    this.id = newId();
    this.portable = false;
    this.toolState = afterLoss(this.toolState, "reconfigured");
  }

  /** Takes note of a request that has succeeded. If that changes the record, it is saved. */
  note({ method, params }: Call): Promise<void> | undefined {
    if (method === "logging/setLevel")
      this.logLevel = LOG_LEVELS.find((level) => level === params.string("level"));
    else if (method === "resources/subscribe") this.subscriptions.add(detached(params.string("uri") ?? ""));
    else if (method === "resources/unsubscribe") this.subscriptions.delete(params.string("uri") ?? "");
    else return undefined;
    return this.save();
  }

  /** Saves the record if its tool state has changed, as it does at the first tool call and after a loss. */
  noteToolState(): Promise<void> | undefined {
    const { toolRan, loss } = this.toolState;
    if (toolRan === this.#saved.toolRan && loss === this.#saved.loss) return undefined;
    this.#saved = { toolRan, loss };
    return this.save();
  }

  /** Repeats the client's log level and subscriptions to a session that has just been initialised. */
  async restore(send: (method: string, params: Fields) => Promise<Reply>): Promise<void> {
    if (this.logLevel) await send("logging/setLevel", Fields.of({ level: this.logLevel }));
    await Promise.all([...this.subscriptions].map((uri) => send("resources/subscribe", Fields.of({ uri }))));
  }

  get #part(): StoredPart {
    return { id: this.id, toolState: this.toolState, portable: this.portable };
  }

  #withPart({ id, toolState: { toolRan, loss }, portable = false }: StoredPart): this {
    this.id = id;
    this.portable = portable;
    this.origin = "elsewhere";
    this.toolState = { toolRan, loss };
    this.#saved = { toolRan, loss };
    return this;
  }
}

function newId(): string {
  return randomBytes(16).toString("base64url");
}
