// The rule that OAuth goes over HTTPS, for endpoints and for metadata.

import { isSecure } from "../../../config/address.ts";
import type { OAuthSettings } from "../../../config/settings.ts";

export function isAllowed(url: URL, { allowHttp }: OAuthSettings): boolean {
  return isSecure(url) || (allowHttp === true && url.protocol === "http:");
}

export class InsecureEndpoint extends Error {
  override readonly name = "InsecureEndpoint";

  constructor(what: string) {
    super(`the ${what} is neither HTTPS nor on loopback; oauth.allowHttp allows plain HTTP`);
  }
}
