/**
 * `*` is any text and `?` one character. As a regular expression, several stars could take for ever on
 * a long name.
 */
export function matchesGlob(glob: string, name: string): boolean {
  let inGlob = 0;
  /** The last star, and where in the name the text after it is being tried. */
  let star = -1;
  let resume = 0;
  for (let inName = 0; inName < name.length; ) {
    if (glob[inGlob] === "*") {
      if (inGlob === glob.length - 1) return true;
      star = inGlob++;
      resume = inName;
    } else if (glob[inGlob] === "?" || glob[inGlob] === name[inName]) {
      inGlob++;
      inName++;
    } else if (star >= 0) {
      inGlob = star + 1;
      inName = ++resume;
    } else return false;
  }
  while (glob[inGlob] === "*") inGlob++;
  return inGlob === glob.length;
}

export function matchesAny(globs: readonly string[], name: string): boolean {
  return globs.some((glob) => matchesGlob(glob, name));
}
