import fs from "node:fs/promises";
import path from "node:path";
import type { Encrypter } from "age-encryption";
import { SCOPED_TOKEN_PREFIX } from "../../src/platform/token-scopes.ts";
import { ArchiveReader } from "../backup/archive.ts";
import { type BackupOptions, type BackupOutcome, copyServer } from "../backup/copy-server.ts";
import { chooseSnapshot, copySnapshot } from "../backup/copy-snapshot.ts";
import { identityHelp, identityOption, type Input, inputOf, openArchive } from "../backup/input.ts";
import { encrypterFor, PIPE, writeArchive } from "../backup/output.ts";
import { progressBar } from "../backup/transfer.ts";
import { withFile } from "../backup/scratch.ts";
import { copySealed, takeSnapshot } from "../backup/sealed-archive.ts";
import {
  connect,
  type Connection,
  connectionHelp,
  connectionOptions,
} from "../client/connection.ts";
import { megabytesOf, parseArguments, printable } from "./command.ts";

export const help = `Usage: myelin backup FILE [flags]
       myelin backup --verify FILE [--identity FILE]

Copies a running server to one archive: its database, media, undelivered messages and signing keys.
Writes pause for a moment. Whoever has the archive can act as the server, so keep it secret.
With - as FILE, the archive goes to standard output, or is verified from standard input.
With a backup token it copies a new snapshot, which the server encrypts to the token's recipients.

  --force               Replace FILE if it exists, once the new archive is whole
  --encrypt-to KEY      Encrypt the archive to an age recipient. Repeatable
  --snapshot ID         Copy one of the server's own snapshots instead, or its "latest"
  --verify              Check that the archive FILE is whole. This needs no server
${identityHelp}

${connectionHelp}`;

const options = {
  ...connectionOptions,
  ...identityOption,
  force: { type: "boolean" },
  "encrypt-to": { type: "string", multiple: true },
  snapshot: { type: "string" },
  verify: { type: "boolean" },
} as const;

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"];

export async function run(args: string[], workingDir: string): Promise<void> {
  const { values, positionals } = parseArguments("backup", args, options);
  const [name, ...extra] = positionals;
  const { force, snapshot, "encrypt-to": recipients } = values;
  if (!name || extra.length > 0)
    throw new Error(
      `Name one file to ${values.verify ? "verify" : "write"}. See myelin backup --help`,
    );
  if (values.verify ? force || snapshot || recipients : values.identity)
    throw new Error("--verify takes only --identity, which nothing else takes");
  const input = inputOf(name, values, workingDir);
  if (values.verify) return verify(input);

  const { file } = input;
  const encrypter = recipients && encrypterFor(recipients);
  await requireWritable(file, { force });
  const connection = connect(values, workingDir);
  const progress = progressBar();
  const { serverName, bytes, pausedMs, missingFiles } = await untilInterrupted((signal) =>
    backUp(connection, file, { progress, signal, encrypter, snapshot }),
  ).finally(progress.clear);

  for (const folder of missingFiles) console.error(`R2 has lost the file ${printable(folder)}`);
  const [say, place] = file === PIPE ? [console.error, "standard output"] : [console.log, file];
  say(`Backed up ${printable(serverName)} to ${place} (${megabytesOf(bytes)}).`);
  if (pausedMs !== undefined) say(`Writes were paused for ${pausedMs} ms.`);
}

async function requireWritable(file: string, { force }: { force?: boolean }): Promise<void> {
  if (file === PIPE) {
    if (process.stdout.isTTY) throw new Error("An archive is not text. Pipe it, or name a file");
    return;
  }
  const existing = await fs.stat(file).catch(() => undefined);
  if (existing && !existing.isFile()) throw new Error(`${file} is not a file`);
  if (existing && !force) throw new Error(`${file} exists. Add --force to replace it`);
}

async function verify(input: Input): Promise<void> {
  const progress = progressBar();
  const { contents, bytes } = await withFile(openArchive(input), (file) =>
    new ArchiveReader(file).verify((done, total) => progress("Checking", done, total)),
  ).finally(progress.clear);
  const [serverName, time] = [contents.server_name, contents.created_at].map(printable);
  console.log(`The archive is whole: ${serverName} as it was at ${time} (${megabytesOf(bytes)}).`);
}

/** Turns a signal into an abort, so that the backup still lets writes resume and removes its files. */
async function untilInterrupted<Result>(
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const controller = new AbortController();
  const abort = (): void => controller.abort();
  for (const signal of SIGNALS) process.once(signal, abort);
  try {
    return await work(controller.signal);
  } catch (cause) {
    throw controller.signal.aborted
      ? new Error("Interrupted. No archive was made", { cause })
      : cause;
  } finally {
    for (const signal of SIGNALS) process.off(signal, abort);
  }
}

export async function backUp(
  connection: Connection,
  file: string,
  { encrypter, snapshot, ...given }: BackupOptions & { encrypter?: Encrypter; snapshot?: string },
): Promise<BackupOutcome> {
  const how = { ...given, scratchDir: file === PIPE ? undefined : path.dirname(file) };
  const chosen = snapshot ? await chooseSnapshot(connection, snapshot) : undefined;
  if (connection.token.startsWith(SCOPED_TOKEN_PREFIX)) {
    return writeArchive(file, encrypter, async (archive) =>
      copySealed(connection, chosen ?? (await takeSnapshot(connection, how.signal)), archive, how),
    );
  }
  return writeArchive(file, encrypter, (archive) =>
    chosen ? copySnapshot(connection, chosen, archive, how) : copyServer(connection, archive, how),
  );
}
