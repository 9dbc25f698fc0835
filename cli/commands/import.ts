import path from "node:path";
import { parseSetting } from "../../src/platform/settings.ts";
import { findDestination } from "../backup/destination.ts";
import { progressBar } from "../backup/transfer.ts";
import { connectionOptions } from "../client/connection.ts";
import { readConfig } from "../import/frame/config.ts";
import { checkSynapse, type ImportOptions, importSynapse } from "../import/import-synapse.ts";
import { summarise } from "../import/summary.ts";
import { cacheDir, projectRoot } from "../toolchain/places.js";
import { runWithToolchain } from "../toolchain/toolchain.js";
import { parseArguments, printable } from "./command.ts";
import { sayHowToStart } from "./restore.ts";

export const help = `Usage: myelin import CONFIG... [flags]

Copies a Synapse into a server that has no users or rooms. Name each configuration file or folder
that Synapse is started with. Stop Synapse first, unless you only check. Nothing of Synapse's is
changed. If it is interrupted, the same command goes on from where it stopped.

  --check                  Only report what would move, what would not, and its size
  --data DIR               A data folder, which need not exist or have a server running on it
  --url URL                A deployed server, with the next flag (or set MYELIN_URL)
  --setup-token TOKEN      Its SETUP_TOKEN (or set MYELIN_SETUP_TOKEN)
  --mas-config FILE        The configuration of matrix-authentication-service, if Synapse uses it. Repeatable
  --start-over             Discard what an unfinished import has done
  --scratch DIR            Where to keep a copy of everything meanwhile, instead of Myelin's cache
  --database-target-mb N   The database's size above which the oldest history goes to R2

With neither --data nor --url, it uses the default data folder.`;

const OPTIONS = {
  ...connectionOptions,
  check: { type: "boolean" },
  "start-over": { type: "boolean" },
  "mas-config": { type: "string", multiple: true },
  scratch: { type: "string" },
  "database-target-mb": { type: "string" },
  // Only for `convertInChild`.
  "convert-only": { type: "boolean" },
} as const;

/** Node never gives back all the memory that converting took, and a folder's server needs the room. */
function convertInChild(args: string[]): Promise<void> {
  const main = path.join(projectRoot, "cli", "main.ts");
  const command = [process.execPath, ...process.execArgv, main, "import", "--convert-only"];
  return runWithToolchain([...command, ...args], process.cwd());
}

export async function run(args: string[], workingDir: string): Promise<void> {
  const { values, positionals } = parseArguments("import", args, OPTIONS);
  if (positionals.length === 0)
    throw new Error(
      "Name Synapse's configuration, such as homeserver.yaml. See myelin import --help",
    );
  const target = values["database-target-mb"];
  const progress = progressBar();
  const options: ImportOptions = {
    scratch: path.resolve(workingDir, values.scratch ?? cacheDir),
    databaseTargetMb: target
      ? parseSetting("DATABASE_TARGET_MB", target, "--database-target-mb")
      : undefined,
    startOver: values["start-over"],
    progress,
  };
  const destination = values.check ? undefined : findDestination(values, workingDir);
  const config = readConfig(positionals, workingDir, values["mas-config"]);
  if (values["convert-only"]) {
    options.half = "convert";
  } else if (typeof destination === "string") {
    await convertInChild(args);
    if (process.exitCode) return;
    options.half = "load";
  }
  const outcome = await (
    destination ? importSynapse(config, destination, options) : checkSynapse(config, options)
  ).finally(progress.clear);
  if (options.half === "convert") return;

  for (const line of summarise(outcome, { isCheck: !destination })) console.log(printable(line));
  if (!destination)
    return console.log(`${config.serverName} can be imported. Nothing was changed.`);
  console.log(`Imported ${config.serverName}. Its counts and its rooms' state are Synapse's.`);
  sayHowToStart(destination, config.serverName);
}
