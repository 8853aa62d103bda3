// One caller on one visit. It checks that all it is shown is its own.
import { bearer } from "../../test/support/fleet.ts";
import { answersFor } from "../../test/support/ledger.ts";
import { modernClient, type RequestOptions } from "../../test/support/modern-client.ts";
import { ASKABLE } from "../../test/support/questions.ts";
import type { Books, Outcome, Wire } from "./books.ts";
import { Random } from "./random.ts";
import { CALLERS, type Stage, tokenOf } from "./stage.ts";

const ATTEMPTS = 3;

export class Visitor {
  readonly random: Random;
  readonly caller: string;
  readonly credentials: ReturnType<typeof bearer>;
  #calls = 0;

  constructor(
    readonly stage: Stage,
    readonly books: Books,
    readonly name: string,
  ) {
    this.random = new Random(name);
    this.caller = this.random.pick(CALLERS);
    this.credentials = bearer(tokenOf(this.caller));
  }

  /** The params of a call, with a key that no other call has. */
  call(name: string, args: object = {}) {
    return { name, arguments: { key: `${this.caller}-${this.name}.${++this.#calls}-${name}`, ...args } };
  }

  /** A client of any replica. */
  client(server: string) {
    return modernClient(this.stage.urlOf(server, this.random), {
      capabilities: ASKABLE,
      ...this.credentials,
    });
  }

  /** Sends a request again whenever the bridge says that it has not run. The ledger shows if that was true. */
  async request(server: string, method: string, params: object, options?: RequestOptions): Promise<Outcome> {
    for (let attempt = 1; ; attempt++) {
      const send = (id: string) => this.client(server).request(method, params, { ...options, id });
      const outcome = await this.books.account(`${this.name} ${method} to ${server}`, send);
      const strays = outcome.notifications?.length;
      this.books.check(!strays, `${this.name} got ${strays} notifications that are another request's`);
      if (!outcome.error?.data?.retryable || attempt === ATTEMPTS) return outcome;
    }
  }

  /** A question is the call's own, or else the caller's and marked as a guess. */
  checkQuestion(key: string, { params: { message } }: Wire): void {
    const owner = message.includes("\n") ? `${this.caller}-` : `${key} `;
    this.books.check(message.startsWith(owner), `${key} was asked "${message}"`);
  }

  /** Whether the call succeeded. If so, its result must be its own, and from its caller's own server. */
  checkResult({ key, questions = 0, bytes = 0 }: Wire, { result }: Outcome): boolean {
    const report = result?.structuredContent;
    if (!report) return false;
    const own =
      report.key === key &&
      (report.owner ?? this.caller) === this.caller &&
      report.answers.join() === answersFor(key, questions).join() &&
      Buffer.byteLength(result.content[0].text) === bytes;
    this.books.check(own, `${key} got the result ${JSON.stringify(report)}`);
    this.books.succeeded.add(key);
    return true;
  }
}
