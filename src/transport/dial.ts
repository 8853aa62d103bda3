import type { Target } from "../config/settings.ts";
import { lazy } from "../runtime/lazy.ts";
import type { Channel, DialOptions } from "./channel.ts";
import { InProcessChannel } from "./in-process.ts";

const loadStdio = lazy(() => import("./stdio/child.ts"));
const loadWebSocket = lazy(() => import("./websocket/server.ts"));
const loadHttp = lazy(() => import("./http-client/channel.ts"));

/** Opens a channel to a server, loading only the libraries that its transport needs. */
export async function dial(target: Target, options: DialOptions): Promise<Channel> {
  if (target.kind === "command") return new (await loadStdio()).ChildChannel(target, options);
  if (target.kind === "in-process") return new InProcessChannel(target.connect, options);
  if (target.url.protocol.startsWith("ws"))
    return new (await loadWebSocket()).WebSocketChannel(target, options);
  return new (await loadHttp()).HttpChannel(target, options);
}
