// What the scenarios of 2026-07-28 and of the tasks extension need, as a legacy server would do it.
import { setTimeout as sleep } from "node:timers/promises";
import { TOOLS } from "./content.ts";
import {
  type Context,
  type Fixture,
  form,
  objectOf,
  type Question,
  rpcError,
  sample,
  say,
  type Wire,
} from "./fixture.ts";

export interface LegacyContext extends Context {
  capabilities: Wire;
  /** Asks under a request id of the tool's choice. */
  askAs(id: string, question: Question): Promise<Wire>;
  announce(list: "tools" | "prompts"): Promise<void>;
  /** Does the work in a task if the request asked for one, and else at once. */
  asTask(work: (ask: Context["ask"]) => Promise<Wire>): Promise<Wire>;
}

type Tool = Fixture<LegacyContext>;

const NAME = form("What is your name?", { name: { type: "string" } });
const CONFIRM = form("Please confirm", { ok: { type: "boolean" } }, []);
const CAPITAL = sample("What is the capital of France?");
const ROOTS = { method: "roots/list" };

const report = (answers: unknown) => say(`Answered: ${JSON.stringify(answers)}`);

function askingAtOnce(description: string, ...questions: Question[]): Tool {
  return { description, run: async (_, { ask }) => report(await Promise.all(questions.map(ask))) };
}

function announcing(list: "tools" | "prompts"): Tool {
  return {
    description: `Announces that the ${list} have changed`,
    run: (_, { announce }) => announce(list).then(() => say("Announced")),
  };
}

function task(
  taskSupport: "optional" | "required",
  description: string,
  work: (args: Wire, ask: Context["ask"]) => Promise<Wire>,
): Tool {
  return {
    description,
    execution: { taskSupport },
    run: (args, { asTask }) => asTask((ask) => work(args, ask)),
  };
}

export const LEGACY_TOOLS: Record<string, Tool> = {
  ...TOOLS,

  test_logging_tool: {
    description: "Logs whether or not anyone asked for it",
    run: (_, { log }) => log("Nobody asked for this line").then(() => say("Logged")),
  },
  test_missing_capability: askingAtOnce("Samples, even if the client cannot", CAPITAL),
  test_streaming_elicitation: askingAtOnce("Asks on its response stream", CONFIRM),
  test_trigger_tool_change: announcing("tools"),
  test_trigger_prompt_change: announcing("prompts"),

  test_input_required_result_elicitation: {
    description: "Asks for a name, under the request id user_name",
    run: async (_, { askAs }) => say(`Hello, ${(await askAs("user_name", NAME)).content?.name}!`),
  },
  test_input_required_result_sampling: askingAtOnce("Samples", CAPITAL),
  test_input_required_result_list_roots: askingAtOnce("Asks for the roots", ROOTS),
  test_input_required_result_multiple_inputs: askingAtOnce("Asks three things at once", NAME, CAPITAL, ROOTS),
  test_input_required_result_tampered_state: askingAtOnce("Asks for a confirmation", CONFIRM),
  test_input_required_result_request_state: {
    description: "Asks for a confirmation, and goes on where it was",
    run: (_, { ask }) => ask(CONFIRM).then(() => say("state-ok")),
  },
  test_input_required_result_multi_round: {
    description: "Asks two things in turn",
    run: async (_, { ask }) =>
      report([
        await ask(NAME),
        await ask(form("What is your favorite color?", { color: { type: "string" } })),
      ]),
  },
  test_input_required_result_capabilities: {
    description: "Asks whatever the client can answer",
    async run(_, { ask, capabilities }) {
      const questions = [capabilities.elicitation && NAME, capabilities.sampling && CAPITAL];
      return report(await Promise.all(questions.filter(Boolean).map(ask)));
    },
  },

  greet: {
    description: "Greets, and never as a task",
    inputSchema: objectOf({ name: { type: "string" } }),
    run: ({ name }) => say(`Hello, ${name}!`),
  },
  slow_compute: task("optional", "Takes some seconds", ({ seconds = 0, label }) =>
    sleep(seconds * 1000, say(`Computed ${label}`), { ref: false }),
  ),
  failing_job: task("required", "Ends in a tool error", () =>
    sleep(100, { ...say("The job failed"), isError: true }),
  ),
  protocol_error_job: task("optional", "Ends in a protocol error", () =>
    Promise.reject(rpcError(-32603, "The job crashed")),
  ),
  confirm_delete: task("optional", "Asks from within its task", async (_, ask) => report(await ask(CONFIRM))),
  multi_input: task("optional", "Asks two things at once from within its task", async (_, ask) =>
    report(await Promise.all([ask(NAME), ask(CONFIRM)])),
  ),
  test_tool_with_task: {
    description: "Asks for a name before it creates its task",
    execution: { taskSupport: "required" },
    async run(_, { ask, asTask }) {
      const { content } = await ask(NAME);
      return asTask(async () => say(`Hello, ${content?.name}!`));
    },
  },
};
