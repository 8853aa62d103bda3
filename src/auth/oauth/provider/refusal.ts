// A provider's "no", with the setting that may turn it into a "yes".

import type { OAuthSettings } from "../../../config/settings.ts";
import { excerpt } from "../failure.ts";
import type { ErrorAnswer } from "./documents.ts";

/** A vendor's own code opens the description, as Entra's "AADSTS9010010: …" does. */
const VENDOR_CODE = /^[A-Z]{1,10}[-_]?\d{3,10}(?=:)/;

export class ProviderRefusal extends Error {
  override readonly name = "ProviderRefusal";
  readonly code: string;
  /** Whether the settings are at fault, so that a new login would be refused too. */
  readonly blamesSettings: boolean;

  /**
   * A description is shown only if `quotable`: an endpoint that was sent a secret may repeat it.
   */
  constructor(answer: ErrorAnswer, oauth: OAuthSettings, quotable = false) {
    const { error, error_description: description } = answer;
    const detail = quotable ? description : description?.match(VENDOR_CODE)?.[0];
    const advice = adviceFor(answer, oauth);
    const words = excerpt(detail === undefined ? error : `${error}: ${detail}`);
    super(`the authorization server answered ${words}${advice ? `; ${advice}` : ""}`);
    this.code = error;
    this.blamesSettings = advice !== undefined && error !== "invalid_scope";
  }
}

function adviceFor({ error, error_description = "" }: ErrorAnswer, oauth: OAuthSettings): string | undefined {
  // Providers use these two codes for anything, and only the description tells what they mean.
  const vague = error === "invalid_request" || error === "invalid_client_metadata";
  const mentions = (subject: RegExp) => vague && subject.test(error_description);

  if (error === "invalid_target" || error === "invalid_resource" || mentions(/\bresource\b(?! owner)/i)) {
    return "set oauth.resource to what the provider calls this server, or to false to send none";
  }
  if (error.includes("redirect_uri") || mentions(/redirect/i)) {
    return "set oauth.redirectUri to one that the provider allows";
  }
  if (error === "invalid_scope") return "check oauth.scope";
  if (oauth.clientId === undefined) return undefined;
  if (
    error === "invalid_client" ||
    error.includes("client_credentials") ||
    mentions(/secret|assertion|JWT|x5t/i)
  ) {
    return oauth.privateKey === undefined
      ? "check oauth.clientId and oauth.clientSecret, or try another oauth.tokenAuthMethod"
      : "check oauth.privateKey; the provider may want oauth.certificate (x5t), oauth.keyId or oauth.assertionAudience";
  }
  return undefined;
}
