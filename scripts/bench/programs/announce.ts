// A preload that moves a program's listener to a free loopback port, and logs its URL as the bridge does.
// supergateway has no option for the host, and a silenced bridge does not say where it listens.
import { type AddressInfo, Server } from "node:net";

const listen: (this: Server, port: number, host: string, ready?: () => void) => Server =
  Server.prototype.listen;

Server.prototype.listen = function (this: Server, ...args: unknown[]) {
  this.once("listening", () => {
    const url = `http://127.0.0.1:${(this.address() as AddressInfo).port}`;
    process.stderr.write(`${JSON.stringify({ msg: "listening", url })}\n`);
  });
  const ready = args.find((arg): arg is () => void => typeof arg === "function");
  return listen.call(this, 0, "127.0.0.1", ready);
};
