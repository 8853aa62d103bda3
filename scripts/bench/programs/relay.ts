// The ceiling: node:http to stdio, copying bytes. It checks and translates nothing, and relies on the
// benchmark's ids, which are unique and come first in a message.
import { spawn } from "node:child_process";
import { createServer, type ServerResponse } from "node:http";
import { lineWriter, readBody, readLines } from "./lines.ts";

const [command = "", ...args] = process.argv.slice(2);
const server = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
const write = lineWriter(server.stdin);
const waiting = new Map<string | undefined, ServerResponse>();

const idOf = (message: Buffer) => /"id":(\d+)/.exec(message.toString("latin1", 0, 48))?.[1];

readLines(server.stdout, (line) => {
  const id = idOf(line);
  const headers = { "content-type": "application/json", "content-length": line.length };
  waiting.get(id)?.writeHead(200, headers).end(line);
  waiting.delete(id);
});

createServer((request, response) => {
  if (request.method !== "POST") return void response.writeHead(405).end();
  readBody(request, (body) => {
    const id = idOf(body);
    if (id === undefined) response.writeHead(202).end();
    else waiting.set(id, response);
    write([body]);
  });
}).listen(0, "127.0.0.1");
