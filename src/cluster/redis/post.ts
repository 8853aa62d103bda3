import type { BridgeError } from "../../protocol/errors.ts";
import { WIRE } from "../../protocol/json/bytes.ts";
import type { Logger } from "../../telemetry/log.ts";
import type { Carrier, Header, Recipient } from "../relay/carrier.ts";
import type { Connection } from "./connection.ts";
import { channelOf } from "./keys.ts";
import { collect, deposit, newSecret, unwrap } from "./parcels.ts";
import { isAlive, type Presence, SETTLED } from "./presence.ts";

/** Redis drops a subscriber that falls megabytes behind, so a longer body goes as a parcel. */
const INLINE_BYTES = 64 * 1024;

/** 1 if the replica heard, 0 if it is dead, and nil if it may only be reconnecting. */
const KNOCK = `
  if redis.call('PUBLISH', ARGV[2], ARGV[3]) > 0 then return 1 end
  return not ${isAlive("ARGV[1]")} and ${SETTLED} and 0`;

type Envelope = [from: string, header: Header, secret?: string];

/** Packets over pub/sub, one channel for each replica. A message is a line of JSON and then the body. */
export class Post implements Carrier {
  readonly #id: string;
  readonly #connection: Connection;
  readonly #presence: Presence;
  readonly #log: Logger;
  #deliveries = Promise.resolve();

  constructor(id: string, connection: Connection, presence: Presence, log: Logger) {
    this.#id = id;
    this.#connection = connection;
    this.#presence = presence;
    this.#log = log;
  }

  get error(): BridgeError | undefined {
    return this.#connection.error;
  }

  listen(recipient: Recipient): void {
    this.#connection.on("cut", () => recipient.cut());
    this.#connection.subscribe(channelOf(this.#id), (message) => {
      // Parcels are fetched side by side, and packets are delivered in order.
      const opening = this.#open(message).catch(() => undefined);
      this.#deliveries = this.#deliveries
        .then(async () => {
          const packet = await opening;
          if (packet) recipient.receive(...packet);
        })
        // The error might quote a payload.
        .catch(() => this.#log.warn("Dropped a malformed message from the relay's channel"));
    });
  }

  async knock(to: string, header: Header): Promise<boolean> {
    const parts = [to, channelOf(to), this.#line(header)];
    return (await this.#presence.patiently((client) => client.eval(KNOCK, { arguments: parts }))) === 1;
  }

  send(to: string, header: Header, body: string): Promise<boolean> {
    const channel = channelOf(to);
    return this.#connection.run(async (client) => {
      if (body.length <= INLINE_BYTES) {
        return (await client.publish(channel, Buffer.from(this.#line(header) + body, WIRE))) > 0;
      }
      const secret = newSecret();
      const [, receivers] = await Promise.all([
        deposit(client, secret, Buffer.from(body, WIRE)),
        client.publish(channel, this.#line(header, secret)),
      ]);
      return receivers > 0;
    });
  }

  #line(header: Header, secret?: string): string {
    const envelope: Envelope = secret ? [this.#id, header, secret] : [this.#id, header];
    return `${JSON.stringify(envelope)}\n`;
  }

  async #open(message: Buffer): Promise<[from: string, header: Header, body: Buffer] | undefined> {
    const end = message.indexOf("\n");
    const [from, header, secret] = JSON.parse(message.toString(WIRE, 0, end)) as Envelope;
    if (secret === undefined) return [from, header, message.subarray(end + 1)];
    const sealed = await this.#connection.run((client) => collect(client, secret));
    return sealed ? [from, header, unwrap(sealed, secret)] : undefined;
  }
}
