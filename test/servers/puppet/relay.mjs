// The process of a puppet on stdio. It copies its pipes to and from the test, which plays the server.
import { spawn } from "node:child_process";
import { connect } from "node:net";

const [port, ...args] = process.argv.slice(2);
const socket = connect({ host: "127.0.0.1", port: Number(port), noDelay: true });
socket.write(`${JSON.stringify({ pid: process.pid, args, env: process.env })}\n`);
socket.pipe(process.stdout);
socket.on("error", () => {});
socket.on("close", () => {
  process.stderr.write("the puppet's last words\n");
  process.stdout.write("", () => process.exit(3));
});
process.stdin.pipe(socket, { end: false });

if (args.includes("stubborn")) {
  process.on("SIGTERM", () => {});
} else {
  process.stdin.on("end", () => socket.write("", () => process.exit(0)));
}
if (args.includes("parent")) {
  spawn(process.execPath, [process.argv[1], port, "stubborn", "grandchild"], { stdio: "ignore" }).unref();
}
