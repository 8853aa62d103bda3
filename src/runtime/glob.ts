/**
 * `*` is any text and `?` one character. As a regular expression, several stars could take for ever on
 * a long name.
 */
export function matchesGlob(glob: string, name: string): boolean {
  let inGlob = 0;
  let star = -1;
  let resume = 0;
  for (let inName = 0; inName < name.length; ) {
    if (glob[inGlob] === "*") [star, resume] = [inGlob++, inName];
    else if (glob[inGlob] === "?" || glob[inGlob] === name[inName])
      [inGlob, inName] = [inGlob + 1, inName + 1];
    else if (star < 0) return false;
    else [inGlob, inName] = [star + 1, ++resume];
  }
  return /^\**$/.test(glob.slice(inGlob));
}

export function matchesAny(globs: readonly string[], name: string): boolean {
  return globs.some((glob) => matchesGlob(glob, name));
}
