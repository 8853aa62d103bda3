import { testRuns } from "./register.ts";
import { CLIENT_RUNS } from "./runs.ts";

testRuns(CLIENT_RUNS);
