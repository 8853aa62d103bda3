import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { extendedServers } from "./extensions.ts";

serveStdio(extendedServers(), { legacy: "reject" });
