// A legacy server that writes its own bytes, so that it can misbehave. As a program, it serves stdio.
import { fileURLToPath } from "node:url";

/** Returns the function that takes one message's text, and the `send` for what belongs to it. */
export function scriptedServer(quit) {
  const questions = new Map();
  const notifications = [];
  let lastId = 0;
  return (text, send) => {
    const { id, method, params, result, error } = JSON.parse(text);
    if (method === undefined) return questions.get(id)?.({ result, error });
    if (id === undefined) return void notifications.push({ method, params });
    const write = (message) => send(JSON.stringify({ jsonrpc: "2.0", ...message }));
    const reply = (result) => write({ id, result });
    const progress = (progress) =>
      write({ method: "notifications/progress", params: { ...params._meta, progress } });
    const filler = () => "x".repeat(params?.size ?? 0);
    const methods = {
      initialize: () => reply({ protocolVersion: "2025-11-25", capabilities: {} }),
      echo: () => send(`{"jsonrpc":"2.0","id":${id},"result":${text.slice(text.indexOf('"params":') + 9)}`),
      error: () => write({ id, error: params }),
      idFirst: () => reply({ text: filler() }),
      idLast: () => send(JSON.stringify({ result: { text: filler(), id: 1 }, jsonrpc: "2.0", id })),
      raw: () => {
        for (const line of params.lines) send(line.replaceAll("$ID", id));
      },
      hang: () => progress(0),
      progress: () => {
        for (let step = 1; step <= params.steps; step++) progress(step);
        reply({});
      },
      ask: () => {
        questions.set(++lastId, reply);
        write({ id: lastId, method: "roots/list", params: { text: filler() } });
      },
      notifications: () => reply({ notifications }),
      quit,
    };
    methods[method]();
  };
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const receive = scriptedServer(() => process.exit(3));
  const send = (text) => process.stdout.write(`${text}\n`);
  // Not readline, which also ends a line at U+2028.
  let rest = "";
  process.stdin.setEncoding("utf8").on("data", (chunk) => {
    const lines = chunk.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) receive(line, send);
  });
}
