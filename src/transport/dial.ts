import type { Target } from "../config/settings.ts";
import type { Channel, DialOptions } from "./channel.ts";
import { InProcessChannel } from "./in-process.ts";

/** Opens a channel to a server, loading only the libraries that its transport needs. */
export async function dial(target: Target, options: DialOptions): Promise<Channel> {
  if (target.kind === "command") return new (await import("./stdio/child.ts")).ChildChannel(target, options);
  if (target.kind === "in-process") return new InProcessChannel(target.connect, options);
  if (target.url.protocol.startsWith("ws"))
    return new (await import("./websocket/server.ts")).WebSocketChannel(target, options);
  return new (await import("./http-client/channel.ts")).HttpChannel(target, options);
}
