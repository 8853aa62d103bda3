import { BridgeError } from "../protocol/errors.ts";
import { lazy } from "../runtime/lazy.ts";

const DEADLINE_MS = 15_000;
const DOCUMENT_BYTES = 1 << 20;
const loadAgent = lazy(() => import("../transport/http-client/agent.ts"));

/** Fetches metadata, keys or tokens whole, within a deadline and a size. */
export async function fetchDocument(url: string | URL, init?: RequestInit): Promise<Response> {
  const { httpFetch } = await loadAgent();
  try {
    const response = await httpFetch(url, { ...init, signal: AbortSignal.timeout(DEADLINE_MS) });
    const chunks: Uint8Array[] = [];
    let size = 0;
    for await (const chunk of response.body ?? []) {
      size += chunk.length;
      if (size > DOCUMENT_BYTES) throw new Error(`its answer is over ${DOCUMENT_BYTES} bytes`);
      chunks.push(chunk);
    }
    const { status, headers } = response;
    return new Response(size > 0 ? Buffer.concat(chunks) : null, { status, headers });
  } catch (error) {
    const { message } = BridgeError.from(error instanceof Error && error.cause ? error.cause : error);
    throw new Error(`the request to ${URL.parse(String(url))?.host} failed: ${message}`, { cause: error });
  }
}
