// `npm run simulate`: checks its arguments, and hands them to the test file.
import { startVitest } from "vitest/node";
import { parseOptions, USAGE } from "./options.ts";

const args = process.argv.slice(2);
try {
  parseOptions(args);
} catch (error) {
  console.error(`${(error as Error).message}\n${USAGE}`);
  process.exit(2);
}
process.env.MYELIN_SIMULATION = JSON.stringify(args);
await startVitest("test", ["test/simulation/"], {
  run: true,
  project: ["integration"],
  reporters: ["verbose"],
  disableConsoleIntercept: true,
});
