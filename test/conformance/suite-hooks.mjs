// Given to the suite's process with --import. It hands the suite, and only the suite, suite-fs.mjs for "fs".
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

if (isMainThread) register(import.meta.url);

export function resolve(specifier, context, next) {
  const fromSuite = context.parentURL?.endsWith("/conformance/dist/index.js");
  return next(
    fromSuite && specifier === "fs" ? new URL("suite-fs.mjs", import.meta.url).href : specifier,
    context,
  );
}
