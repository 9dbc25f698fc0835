import manifest from "../package.json" with { type: "json" };
import { type Command, printable, underNpmStart } from "./command.ts";
import { onParentExit } from "./parent.js";

/** Each is the file of that name in this folder. */
const COMMANDS = new Map([
  ["start", "Run a homeserver on this machine"],
  ["doctor", "Check a server, and say how to fix what is wrong"],
  ["backup", "Copy a running server to an archive"],
  ["restore", "Load an archive into an empty server"],
  ["recover", "Bring a server back into step after a D1 Time Travel rollback"],
  ["user", "List, create and change accounts"],
]);

const help = `Usage: myelin COMMAND [flags]

${[...COMMANDS].map(([name, summary]) => `  ${name.padEnd(10)}${summary}`).join("\n")}

Each command explains itself with --help. myelin --version shows the version.`;

const isHelp = (arg: string): boolean => arg === "--help" || arg === "-h";

async function dispatch([name, ...args]: string[]): Promise<void> {
  if (name === "help" && args[0]) return dispatch([args[0], "--help"]);
  if (name === undefined || name === "help" || isHelp(name)) return console.log(help);
  if (name === "--version" || name === "-v") return console.log(manifest.version);
  if (!COMMANDS.has(name)) {
    throw new Error(`${JSON.stringify(name)} is not a command. See myelin --help`);
  }
  const command = (await import(`./${name}.ts`)) as Command;
  if (args.some(isHelp)) return console.log(command.help);
  // npm runs scripts in the project's folder, but paths are meant from where the user typed them.
  await command.run(args, (underNpmStart && process.env.INIT_CWD) || process.cwd());
}

onParentExit(() => process.kill(process.pid, "SIGTERM"));

try {
  await dispatch(process.argv.slice(2));
} catch (error) {
  const message = error instanceof Error ? error.message : String(error);
  console.error(`myelin: ${message.split("\n").map(printable).join("\n")}`);
  process.exitCode = 1;
}
