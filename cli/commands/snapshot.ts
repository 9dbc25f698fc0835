import { listSnapshots, SNAPSHOTS } from "../backup/copy-snapshot.ts";
import { connect, connectionHelp, connectionOptions } from "../client/connection.ts";
import { megabytesOf, parseArguments, printable } from "./command.ts";

export const help = `Usage: myelin snapshot list [flags]
       myelin snapshot take [flags]

A server takes a snapshot of itself each day, and keeps it in its R2 bucket.

list shows each one's ID, server, and the size of its database and of its files. The latest is first.
take asks for one now, which the server takes in the background.

myelin restore --snapshot loads one, and myelin backup --snapshot copies one to an archive.

${connectionHelp}`;

export async function run(args: string[], workingDir: string): Promise<void> {
  const { values, positionals } = parseArguments("snapshot", args, connectionOptions);
  const action = positionals.join(" ");
  if (action === "list") {
    const snapshots = await listSnapshots(connect(values, workingDir));
    for (const { id, server_name, bytes, file_bytes } of snapshots) {
      const fields = [id, server_name, megabytesOf(bytes), megabytesOf(file_bytes)];
      console.log(fields.map(printable).join("\t"));
    }
  } else if (action === "take") {
    await connect(values, workingDir).json("POST", SNAPSHOTS);
    console.log("The server is taking a snapshot. myelin snapshot list shows it once it is whole.");
  } else {
    throw new Error("Give list or take. See myelin snapshot --help");
  }
}
