import { isSealedText, unsealText } from "../../../cluster/seal.ts";
import { UnreadableCredentials } from "./store.ts";

/** Opens a secret from the replicas' store, or says why it cannot. */
export function decrypt(record: string, key: Buffer): string {
  if (!isSealedText(record))
    throw new UnreadableCredentials("they are in a format that this release does not read");
  const text = unsealText(record, key);
  if (text === undefined) throw new UnreadableCredentials("credentialsKey does not open them");
  return text;
}
