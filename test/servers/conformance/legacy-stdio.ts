import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { serveLegacy } from "./legacy.ts";

// Tasks and open questions have timers, which would outlive the client.
process.stdin.on("end", () => process.exit());
await serveLegacy(new StdioServerTransport());
