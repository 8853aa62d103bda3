// Callers of different kinds never share a name, because no part of one holds a raw `/` or `#`:
//
//   local                   nobody in particular
//   ci                      the token of that name
//   https://idp.example#42  a JWT's issuer and subject
//   ci/alice                a person whom that token or JWT names
//   alice                   a person whom a proxy names; local/alice if a token has that name
import { LOCAL_CALLER } from "../../protocol/call.ts";

const UNUSUAL = /[^\w.@+|:=-]/g;

export const tokenCaller = (name: string): string => escaped(name);

export const jwtCaller = (issuer: string, subject: string): string => `${issuer}#${escaped(subject)}`;

/** `by` is the caller that names the person, and `tokens` are the callers that tokens stand for. */
export function personCaller(person: string, by: string, tokens: ReadonlySet<string>): string {
  const name = escaped(person);
  return by === LOCAL_CALLER && name !== LOCAL_CALLER && !tokens.has(name) ? name : `${by}/${name}`;
}

function escaped(text: string): string {
  return text.replace(UNUSUAL, (character) => {
    const hex = character.charCodeAt(0).toString(16).toUpperCase();
    return hex.length > 2 ? `%u${hex.padStart(4, "0")}` : `%${hex.padStart(2, "0")}`;
  });
}
