import { CANCELLED } from "../../protocol/errors.ts";
import { toJson } from "../../protocol/json/bytes.ts";
import type { Metrics } from "../../telemetry/metrics.ts";
import type { Exchange, PeerHandler, Relay } from "../cluster.ts";
import { Answerer } from "./answerer.ts";
import type { Carrier, Header } from "./carrier.ts";
import { ownerLost } from "./failures.ts";
import { type RelayLink, TICK_MS } from "./link.ts";
import { RelaySender } from "./sender.ts";

/** Keeps a link to each replica that this one sends to, and one from each that sends to it. */
export class LinkRelay implements Relay {
  readonly #carrier: Carrier;
  readonly #metrics: Metrics;
  /** By the name in JSON, which is a byte string without a line break. */
  readonly #services = new Map<string, PeerHandler>();
  readonly #senders = new Map<string, RelaySender>();
  /** By replica and number. */
  readonly #links = new Map<string, RelayLink>();
  readonly #ticker = setInterval(() => this.#tick(), TICK_MS);
  #lastNumber = 0;
  #closed = false;

  constructor(carrier: Carrier, metrics: Metrics) {
    this.#carrier = carrier;
    this.#metrics = metrics;
    carrier.listen({
      receive: (from, header, body) => this.#receive(from, header, body),
      cut: () => {
        for (const link of this.#links.values()) link.close("the connection broke");
      },
    });
  }

  serve(service: string, answer: PeerHandler): () => void {
    const name = toJson(service);
    this.#services.set(name, answer);
    // After a reload the name may be its successor's.
    return () => void (this.#services.get(name) === answer && this.#services.delete(name));
  }

  send(replica: string, service: string, payload: string, exchange: Exchange): Promise<string> {
    return this.#count("sent", () => {
      if (exchange.signal.aborted) throw CANCELLED;
      if (this.#carrier.error) throw this.#carrier.error;
      if (this.#closed) throw ownerLost("this replica is stopping");
      return this.#senderTo(replica).send(toJson(service), payload, exchange);
    });
  }

  close(): void {
    this.#closed = true;
    clearInterval(this.#ticker);
    for (const link of this.#links.values()) {
      link.flush();
      link.close("this replica is stopping");
    }
  }

  #senderTo(replica: string): RelaySender {
    const current = this.#senders.get(replica);
    if (current && current.link.state !== "broken") return current;
    const number = ++this.#lastNumber;
    const sender = new RelaySender(this.#carrier, replica, number);
    this.#senders.set(replica, sender);
    this.#links.set(`${replica} ${number}`, sender.link);
    return sender;
  }

  #receive(from: string, header: Header, body: Buffer): void {
    const name = `${from} ${header.link}`;
    if (header.kind === "open" && !this.#closed && !this.#links.has(name)) {
      this.#links.set(name, new Answerer(this.#carrier, from, header.link, this.#dispatch).link);
    }
    const link = this.#links.get(name);
    if (link && link.state !== "broken") link.receive(header, body);
    else if (header.kind !== "close") {
      this.#carrier.send(from, { kind: "close", link: -header.link }, "").catch(() => {});
    }
  }

  readonly #dispatch = (service: string, payload: string, exchange: Exchange): Promise<string> =>
    this.#count("served", () => {
      const answer = this.#services.get(service);
      if (!answer) throw ownerLost("it does not have this server");
      return answer(payload, exchange);
    });

  async #count(direction: "sent" | "served", work: () => Promise<string>): Promise<string> {
    try {
      const answer = await work();
      this.#metrics.relay(direction, "ok");
      return answer;
    } catch (error) {
      this.#metrics.relay(direction, "failed");
      throw error;
    }
  }

  #tick(): void {
    for (const [name, link] of this.#links) {
      if (link.state === "broken") this.#links.delete(name);
      else link.tick();
    }
    for (const [replica, { link }] of this.#senders)
      if (link.state === "broken") this.#senders.delete(replica);
  }
}
