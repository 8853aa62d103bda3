import { createRequire } from "node:module";

/** The package's folder. This file is built two folders below it, for the library and for the command alike. */
export const PACKAGE = new URL("../../", import.meta.url);

export const VERSION: string = createRequire(PACKAGE)("./package.json").version;
