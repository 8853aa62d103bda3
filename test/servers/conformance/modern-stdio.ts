import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { createModernServer } from "./modern.ts";

serveStdio(createModernServer, { legacy: "reject" });
