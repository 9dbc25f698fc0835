// Usage: node cli/bootstrap.js COMMAND [ARGUMENT...]
// Every npm script starts here, so that a fresh clone needs no other step.
import { onParentExit } from "./parent.js";
import { projectRoot } from "./places.js";
import { runWithToolchain } from "./toolchain.js";

onParentExit(() => process.kill(process.pid, "SIGTERM"));
await runWithToolchain(process.argv.slice(2), projectRoot);
