import { testRuns } from "./register.ts";
import { SERVER_RUNS } from "./runs.ts";

testRuns(SERVER_RUNS);
