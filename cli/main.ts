// Runs the command that the first argument names. myelin.js and `npm start` both lead here.
import manifest from "../package.json" with { type: "json" };
import { type Command, printable, underNpmStart } from "./commands/command.ts";
import { onParentExit } from "./toolchain/parent.js";

/** Loaded on demand, so that no command waits for another's packages. */
const COMMANDS = new Map<string, { summary: string; load: () => Promise<Command> }>([
  [
    "start",
    { summary: "Run a homeserver on this machine", load: () => import("./commands/start.ts") },
  ],
  [
    "doctor",
    {
      summary: "Check a server, and say how to fix what is wrong",
      load: () => import("./commands/doctor.ts"),
    },
  ],
  [
    "backup",
    { summary: "Copy a running server to an archive", load: () => import("./commands/backup.ts") },
  ],
  [
    "restore",
    {
      summary: "Load an archive into an empty server",
      load: () => import("./commands/restore.ts"),
    },
  ],
  [
    "snapshot",
    {
      summary: "List the snapshots that a server keeps in R2, or ask for one",
      load: () => import("./commands/snapshot.ts"),
    },
  ],
  [
    "recover",
    {
      summary: "Bring a server back into step after a D1 Time Travel rollback",
      load: () => import("./commands/recover.ts"),
    },
  ],
  [
    "history",
    {
      summary: "List old history that R2 has lost, and put it back or give it up",
      load: () => import("./commands/history.ts"),
    },
  ],
  [
    "import",
    { summary: "Copy a Synapse into an empty server", load: () => import("./commands/import.ts") },
  ],
  [
    "keys",
    {
      summary: "Export or import the signing key, as Synapse's key file",
      load: () => import("./commands/keys.ts"),
    },
  ],
  [
    "token",
    {
      summary: "Make a token that can only take backups or read metrics",
      load: () => import("./commands/token.ts"),
    },
  ],
  [
    "user",
    { summary: "List, create and change accounts", load: () => import("./commands/user.ts") },
  ],
]);

const help = `Usage: myelin COMMAND [flags]

${[...COMMANDS].map(([name, { summary }]) => `  ${name.padEnd(10)}${summary}`).join("\n")}

Each command explains itself with --help. myelin --version shows the version.`;

const isHelp = (arg: string): boolean => arg === "--help" || arg === "-h";

async function dispatch([name, ...args]: string[]): Promise<void> {
  if (name === "help" && args[0]) return dispatch([args[0], "--help"]);
  if (name === undefined || name === "help" || isHelp(name)) return console.log(help);
  if (name === "--version" || name === "-v") return console.log(manifest.version);
  const command = await COMMANDS.get(name)?.load();
  if (!command) throw new Error(`${JSON.stringify(name)} is not a command. See myelin --help`);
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
