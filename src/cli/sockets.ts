/**
 * Socket activation, as in sd_listen_fds(3). Node marks inherited descriptors close-on-exec, so no
 * child gets one.
 */
import { Socket } from "node:net";
import { ConfigError } from "../config/error.ts";
import { checkExposure } from "../config/load.ts";
import type { Settings } from "../config/settings.ts";

const FIRST_FD = 3;

interface Inherited {
  readonly fd: number;
  readonly bound: { readonly host: string; readonly port: number };
}

export interface Sockets {
  main?: Inherited;
  /** The one with `FileDescriptorName=admin`. */
  admin?: Inherited;
}

export function inheritedSockets({ LISTEN_PID, LISTEN_FDS, LISTEN_FDNAMES }: NodeJS.ProcessEnv): Sockets {
  const sockets: Sockets = {};
  if (Number(LISTEN_PID) !== process.pid) return sockets;
  const names = LISTEN_FDNAMES?.split(":") ?? [];
  for (let index = 0; index < Number(LISTEN_FDS); index++) {
    const role = names[index] === "admin" ? "admin" : "main";
    if (sockets[role])
      throw new ConfigError('Pass one socket for clients, and at most one more, named "admin"');
    sockets[role] = { fd: FIRST_FD + index, bound: boundTo(FIRST_FD + index) };
  }
  return sockets;
}

/** The settings with the sockets' addresses, so that every rule about an address holds for them too. */
export function onSockets(settings: Settings, { main, admin }: Sockets): Settings {
  const adminListen = admin ? { ...admin.bound, path: "" } : settings.adminListen;
  if (!main) return { ...settings, adminListen };
  if (settings.listen === "stdio")
    throw new ConfigError("listen is stdio, so an inherited socket has no use");
  const listen = { ...settings.listen, ...main.bound };
  checkExposure(
    { listen, auth: settings.auth },
    (_, problem) => new ConfigError(`The inherited socket on ${listen.host} ${problem}`),
  );
  return { ...settings, listen, adminListen };
}

function boundTo(fd: number): Inherited["bound"] {
  const notTcp = new ConfigError("An inherited socket must be TCP, such as ListenStream=127.0.0.1:8808");
  let bound: ReturnType<Socket["address"]>;
  try {
    // This wrapper never reads, and is never closed: the descriptor goes on to the listener.
    bound = new Socket({ fd, readable: false, writable: false }).unref().address();
  } catch {
    throw notTcp;
  }
  if (!("port" in bound)) throw notTcp;
  return { host: bound.address, port: bound.port };
}
