import {
  type Destination,
  findDestination,
  loadFile,
  loadSnapshot,
} from "../backup/destination.ts";
import { identityHelp, identityOption, inputOf } from "../backup/input.ts";
import { progressBar } from "../backup/transfer.ts";
import { connectionOptions } from "../client/connection.ts";
import { parseArguments, printable } from "./command.ts";

export const help = `Usage: myelin restore FILE [flags]
       myelin restore --snapshot ID [flags]

Checks an archive, and loads it into a server that has no users or rooms. If it is interrupted, the
same command goes on from where it stopped. Stop the old server first: two must not share a name.
With - as FILE, the archive is read from standard input.

  --snapshot ID         Load this snapshot, or the "latest", from the empty server's own bucket
${identityHelp}
  --data DIR            A data folder, which need not exist or have a server running on it
  --url URL             A deployed server, with the next flag (or set MYELIN_URL)
  --setup-token TOKEN   Its SETUP_TOKEN (or set MYELIN_SETUP_TOKEN)
  --start-over          Discard what an unfinished restore has loaded
  --keep-signing-key    Sign with the archive's key, and not a new one. Only if it was never replaced

With neither --data nor --url, it uses the default data folder.`;

export async function run(args: string[], workingDir: string): Promise<void> {
  const options = {
    ...connectionOptions,
    ...identityOption,
    snapshot: { type: "string" },
    "start-over": { type: "boolean" },
    "keep-signing-key": { type: "boolean" },
  } as const;
  const { values, positionals } = parseArguments("restore", args, options);
  const [name, ...extra] = positionals;
  const { snapshot = "" } = values;
  if (!name === !snapshot || extra.length > 0)
    throw new Error("Name one archive, or give --snapshot. See myelin restore --help");
  const destination = findDestination(values, workingDir);

  const progress = progressBar();
  const how = {
    progress,
    startOver: values["start-over"],
    keepSigningKey: values["keep-signing-key"],
  };
  const loading = name
    ? loadFile(inputOf(name, values, workingDir), destination, how)
    : loadSnapshot(snapshot, destination, how);
  const contents = await loading.finally(progress.clear);

  const serverName = printable(contents.server_name);
  console.log(`Restored ${serverName} as it was at ${printable(contents.created_at)}.`);
  if (!how.keepSigningKey)
    console.log("It signs with a new key, and publishes the archive's as an old one.");
  sayHowToStart(destination, serverName);
}

export function sayHowToStart(destination: Destination, serverName: string): void {
  if (typeof destination !== "string") return;
  console.log(
    `Start it with: myelin start --data ${JSON.stringify(destination)} --server-name ${serverName}`,
  );
}
