// Mixed traffic on three replicas while servers, replicas and Redis fail. Exits with 1 if a promise was broken.
import { InvalidArgumentError, program } from "commander";
import { soak } from "./soak/run.ts";

const SHOWN = 50;

function positive(text: string): number {
  if (!(Number(text) > 0)) throw new InvalidArgumentError("It must be a number above 0.");
  return Number(text);
}

const { minutes, seed } = program
  .name("npm run soak --")
  .option("--minutes <n>", "how long the traffic lasts", positive, 20)
  .option("--seed <n>", "chooses the traffic and the faults", positive, 1)
  .parse()
  .opts();

const { report, violations } = await soak(minutes, seed);
console.log(`${report}\n\n${violations.length} violations`);
for (const violation of violations.slice(0, SHOWN)) console.log(`- ${violation}`);
process.exitCode = violations.length > 0 ? 1 : 0;
