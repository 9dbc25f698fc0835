import { help, parseFlags } from "./flags.ts";
import { onParentExit } from "./parent.js";
import { start } from "./start.ts";

// npm runs scripts in the project's folder, but paths are meant from where the user typed them.
const underNpm = process.env.npm_lifecycle_event === "start";
const workingDir = (underNpm && process.env.INIT_CWD) || process.cwd();
if (underNpm) onParentExit(() => process.kill(process.pid, "SIGTERM"));

try {
  const flags = await parseFlags(process.argv.slice(2), workingDir);
  if (flags === "help") console.log(help);
  else await start(flags);
} catch (error) {
  console.error(`myelin: ${error instanceof Error ? error.message : String(error)}`);
  process.exitCode = 1;
}
