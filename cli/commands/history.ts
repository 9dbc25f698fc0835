import {
  describeLost,
  type LostSegment,
  type LostSegmentsPage,
} from "../../src/platform/archive.ts";
import { ArchiveReader } from "../backup/archive.ts";
import { identityHelp, identityOption, type Input, inputOf, openArchive } from "../backup/input.ts";
import { withRetries } from "../backup/transfer.ts";
import { withFile } from "../backup/scratch.ts";
import {
  connect,
  type Connection,
  connectionHelp,
  connectionOptions,
  ServerError,
} from "../client/connection.ts";
import { parseArguments, printable } from "./command.ts";
import { requireConsent } from "./prompts.ts";

export const help = `Usage: myelin history lost [flags]
       myelin history repair FILE [flags]
       myelin history give-up FOLDER... [--yes] [flags]

Old history and backed-up room keys are kept in R2, in segments. Nobody can read past one that is
missing or damaged.

lost reads every segment, and lists those.
repair puts back each that the backup FILE has, and changes nothing else.
give-up removes their messages or keys for good, so that the rest can be reached again.

${identityHelp}

${connectionHelp}`;

const LOST = "/_myelin/admin/v1/lost_segments";

const withQuery = (query: Record<string, string>): string =>
  `${LOST}?${new URLSearchParams(query).toString()}`;

export async function listLost(connection: Connection): Promise<LostSegment[]> {
  const lost: LostSegment[] = [];
  for (let from: string | undefined = "0"; from !== undefined;) {
    const target = withQuery({ from });
    const page: LostSegmentsPage = await withRetries(() => connection.json("GET", target));
    lost.push(...page.segments);
    from = page.next_token;
  }
  return lost;
}

/** Says whether the server took the bytes. It refuses a copy that is damaged too. */
async function putBack(connection: Connection, folder: string, body: Buffer): Promise<boolean> {
  try {
    await withRetries(() => connection.fetch(withQuery({ folder }), { method: "PUT", body }));
    return true;
  } catch (error) {
    if (error instanceof ServerError && error.body.errcode === "M_INVALID_PARAM") return false;
    throw error;
  }
}

/** Puts back the lost segments that an archive has, and gives their number and the others. */
export async function repair(
  connection: Connection,
  input: Input,
): Promise<{ repaired: number; lost: LostSegment[] }> {
  return withFile(openArchive(input), async (file) => {
    const lost = new Map((await listLost(connection)).map((each) => [each.folder, each]));
    const { size } = lost;
    const reader = new ArchiveReader(file);
    for await (const record of reader.records()) {
      if (record.type !== "file" || !lost.has(record.folder)) continue;
      const bytes = Buffer.concat(await Array.fromAsync(reader.read(record)));
      if (await putBack(connection, record.folder, bytes)) lost.delete(record.folder);
    }
    return { repaired: size - lost.size, lost: [...lost.values()] };
  });
}

function report(lost: readonly LostSegment[]): void {
  for (const segment of lost) console.log(printable(describeLost(segment)));
  if (lost.length === 0) console.log("No history is lost.");
  else process.exitCode = 1;
}

export async function run(args: string[], workingDir: string): Promise<void> {
  const options = { ...connectionOptions, ...identityOption, yes: { type: "boolean" } } as const;
  const { values, positionals } = parseArguments("history", args, options);
  const [action, ...names] = positionals;
  if (action === "lost" && names.length === 0) {
    report(await listLost(connect(values, workingDir)));
  } else if (action === "repair" && names[0] && names.length === 1) {
    const input = inputOf(names[0], values, workingDir);
    const { repaired, lost } = await repair(connect(values, workingDir), input);
    console.log(`Segments put back: ${repaired}.`);
    report(lost);
  } else if (action === "give-up" && names.length > 0) {
    const connection = connect(values, workingDir);
    if (!values.yes) await requireConsent("Remove these segments' messages or keys for good?");
    for (const folder of names) {
      await connection.json("DELETE", withQuery({ folder }));
      console.log(`Gave up ${printable(folder)}.`);
    }
  } else {
    throw new Error("Give lost, repair FILE or give-up FOLDER. See myelin history --help");
  }
}
