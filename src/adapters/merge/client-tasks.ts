import { BridgeError } from "../../protocol/errors.ts";
import { detached, jsonArray } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { failed, type Reply } from "../../protocol/message.ts";
import { factsOf } from "../../protocol/methods.ts";
import { BoundedMap, shortKey } from "../../runtime/collections.ts";

const MAX_TASKS = 10_000;

/**
 * The tasks that a legacy client runs for one server, such as a question that takes long to answer. The client takes
 * all servers of the endpoint for one, so it would show each of them what the user told the others.
 */
export class ClientTasks {
  readonly #ids = new BoundedMap<string, true>(MAX_TASKS);

  /** Whether this task, or the one that these params name, is this server's. */
  owns(task: Fields | undefined): boolean {
    return this.#ids.has(shortKey(task?.string("taskId") ?? ""));
  }

  /** Lets `send` put a request of the server's to the client, unless it is about another server's task. */
  async screen(method: string, params: Fields, send: () => Promise<Reply>): Promise<Reply> {
    const lists = method === "tasks/list";
    if (!lists && factsOf(method).aboutTask && !this.owns(params))
      return failed(new BridgeError("invalid_params", "The client has no such task"));

    const reply = await send();
    const begun = reply.result?.object("task")?.string("taskId");
    if (begun) this.#ids.set(detached(shortKey(begun)), true);
    if (!lists || !reply.result) return reply;
    const own = elementsOf(reply.result.get("tasks"))?.filter((task) => this.owns(Fields.parse(task)));
    return { result: reply.result.with({ tasks: jsonArray(own ?? []) }) };
  }
}
