// The ceiling for remote servers: node:http to undici, copying bytes. It checks and translates nothing.

import { createServer, type IncomingHttpHeaders } from "node:http";
import { Pool } from "undici";
import { readBody } from "./lines.ts";

const { origin, pathname: path } = new URL(process.argv[2] ?? "");
const pool = new Pool(origin, { bodyTimeout: 0 });

/** The headers that are not about one hop. */
function passed({ host, connection, "keep-alive": _, ...headers }: IncomingHttpHeaders): IncomingHttpHeaders {
  return headers;
}

createServer((request, response) =>
  readBody(request, (body) =>
    pool.dispatch(
      { path, method: request.method ?? "", headers: passed(request.headers), body },
      {
        onRequestStart() {},
        onResponseStart(_controller, status, headers) {
          response.writeHead(status, passed(headers));
          if (request.method === "GET") response.flushHeaders();
        },
        onResponseData: (_controller, chunk) => void response.write(chunk),
        onResponseEnd: () => void response.end(),
        onResponseError: () => void response.destroy(),
      },
    ),
  ),
).listen(0, "127.0.0.1");
