import { createRequire } from "node:module";
import type { CookieJar, SerializedCookieJar } from "tough-cookie";

/** What RFC 6265 asks a client to keep for one server. More is ignored. */
const MAX_COOKIES = 50;
const MAX_COOKIE_BYTES = 4096;

/** Loaded at the first cookie, and at once: the very next request must carry that cookie. */
const library = (): typeof import("tough-cookie") => createRequire(import.meta.url)("tough-cookie");

/** The cookies that a server has set in one session, or for one caller. Load balancers route by them. */
export class Cookies {
  #jar: CookieJar | undefined;
  /** Called after a response has set cookies. */
  onChange: (() => void) | undefined;

  /** `saved` is what `toJSON` gave. */
  constructor(saved?: SerializedCookieJar) {
    this.#jar = saved && library().CookieJar.deserializeSync(saved);
  }

  /** Takes the `Set-Cookie` headers of a response from `url`. */
  store(url: URL, headers: string | readonly string[] | undefined): void {
    if (headers === undefined) return;
    const { Cookie, CookieJar } = library();
    this.#jar ??= new CookieJar();
    for (const header of [headers].flat()) {
      const cookie = header.length <= MAX_COOKIE_BYTES ? Cookie.parse(header) : undefined;
      if (!cookie) continue;
      const replaces = ({ key, path }: typeof cookie) => key === cookie.key && path === (cookie.path ?? path);
      const isNew = !this.#jar.getCookiesSync(url.href).some(replaces);
      if (isNew && (this.toJSON()?.cookies.length ?? 0) >= MAX_COOKIES) continue;
      this.#jar.setCookieSync(cookie, url.href, { ignoreError: true });
    }
    this.onChange?.();
  }

  /** The `Cookie` header for `url`. The cookies of a `configured` header win over those of the same name. */
  header(url: URL, configured: string | undefined): string | undefined {
    if (!this.#jar) return configured;
    const own = configured?.split(/;\s*/) ?? [];
    const kept = this.#jar
      .getCookiesSync(url.href)
      .filter(({ key }) => !own.some((pair) => pair.startsWith(`${key}=`)));
    return [...own, ...kept.map((cookie) => cookie.cookieString())].join("; ") || undefined;
  }

  toJSON(): SerializedCookieJar | undefined {
    return this.#jar?.serializeSync();
  }
}
