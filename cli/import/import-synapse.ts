// The whole of an import: refusing a Synapse that is running, converting it, and loading the archive.
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import fs from "node:fs/promises";
import path from "node:path";
import manifest from "../../package.json" with { type: "json" };
import { ArchiveWriter } from "../backup/archive.ts";
import { type Destination, loadFile } from "../backup/destination.ts";
import { checkAccess } from "../backup/load-archive.ts";
import type { Progress } from "../backup/transfer.ts";
import { lockDataFolder } from "../launcher/data-folder.ts";
import { findRegistrations } from "./accounts/bridges.ts";
import { fingerprintMas } from "./accounts/mas.ts";
import { convert, type Outcome } from "./convert.ts";
import { type Sources, withSources } from "./databases.ts";
import { readText, type SynapseConfig } from "./frame/config.ts";
import type { Source } from "./frame/source.ts";

export interface ImportOptions {
  /** The import makes a folder of its own in this one. */
  scratch: string;
  databaseTargetMb?: number;
  startOver?: boolean;
  /** Divides an import between two processes. The first keeps its archive, which the second finds. */
  half?: "convert" | "load";
  progress: Progress;
}

const hashOf = (value: unknown): string =>
  createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 16);

const remove = (folder: string): Promise<void> => fs.rm(folder, { recursive: true, force: true });

/** A server holds several copies of the record that it is loading, and a local one is quick to call. */
const LOCAL_RECORD_BYTES = 400_000;

/** Lends a folder that has the same name on every run, and deletes it once the work is done. */
async function inOwnFolder<Result>(
  work: "check" | "import",
  { config, scratch, half }: ImportOptions & { config: SynapseConfig },
  use: (folder: string) => Promise<Result>,
): Promise<Result> {
  const own = path.join(scratch, `myelin-${work}-${hashOf([config.serverName, config.files])}`);
  const release = lockDataFolder(own);
  const folder = path.join(own, "work");
  let isKept = false;
  try {
    const result = await use(folder);
    isKept = half === "convert";
    return result;
  } catch (cause) {
    const { message } = cause as Error;
    if (/ENOSPC|disk is full/.test(message)) {
      const advice = "Give --scratch a folder on a larger one";
      throw new Error(`The disk that holds ${own} is full. ${advice}`, { cause });
    }
    isKept = work === "import" && existsSync(folder);
    if (!isKept) throw cause;
    const kept = `A copy of Synapse's data is kept in ${own} for the next run. Delete it if you give up.`;
    throw new Error(`${message}\n${kept}`, { cause });
  } finally {
    release();
    if (!isKept) await remove(own);
  }
}

export function checkSynapse(config: SynapseConfig, options: ImportOptions): Promise<Outcome> {
  return inOwnFolder("check", { config, ...options }, async (folder) => {
    await remove(folder);
    await fs.mkdir(folder);
    return withSources(config, (sources) => convert(config, sources, { ...options, folder }));
  });
}

async function requireStopped(source: Source): Promise<void> {
  if (!(await source.isInUse())) return;
  const ifKilled =
    source.engine === "sqlite" ? ". If it was killed, start it and stop it again" : "";
  throw new Error(
    `Synapse is still using ${source.label}, and what it wrote from now on would be lost. Stop it and its workers, and close any other program that has the database open${ifKilled}`,
  );
}

/** Makes the archive. It goes on with an earlier run's work, if Synapse has not changed since. */
async function makeArchive(
  config: SynapseConfig,
  sources: Sources,
  { folder, ...options }: ImportOptions & { folder: string; recordBytes?: number },
): Promise<{ file: string; outcome: Outcome }> {
  const takeFingerprint = async (): Promise<string> => {
    await requireStopped(sources.source);
    return hashOf([
      manifest.version,
      config.options,
      findRegistrations(config).map(readText),
      await fingerprintMas(config),
      options.databaseTargetMb,
      await sources.source.fingerprint(),
    ]);
  };
  const fingerprint = await takeFingerprint();
  const placeOf = (name: string): string => path.join(folder, fingerprint, name);
  const [file, drafts, record] = [placeOf("archive"), placeOf("draft"), placeOf("outcome.json")];
  if ((options.startOver && options.half !== "load") || !existsSync(file)) await remove(folder);

  if (!existsSync(record)) {
    await fs.mkdir(drafts, { recursive: true });
    const handle = await fs.open(file, fs.constants.O_RDWR | fs.constants.O_CREAT, 0o600);
    const archive = new ArchiveWriter(handle);
    const outcome = await convert(config, sources, { ...options, folder: drafts, archive }).finally(
      () => handle.close(),
    );
    if ((await takeFingerprint()) !== fingerprint) {
      await remove(folder);
      throw new Error(
        "Synapse or matrix-authentication-service wrote to its database during the import. Nothing was loaded. Stop it so that it does not restart, and run this again",
      );
    }
    const partial = path.join(drafts, "outcome.json");
    await fs.writeFile(partial, JSON.stringify(outcome), { flush: true });
    await fs.rename(partial, record);
  }
  await remove(drafts);
  return { file, outcome: JSON.parse(await fs.readFile(record, "utf8")) as Outcome };
}

export async function importSynapse(
  config: SynapseConfig,
  destination: Destination,
  options: ImportOptions,
): Promise<Outcome> {
  if (typeof destination !== "string") await checkAccess(destination);
  const recordBytes = typeof destination === "string" ? LOCAL_RECORD_BYTES : undefined;
  return inOwnFolder("import", { config, ...options }, async (folder) => {
    const { file, outcome } = await withSources(config, (sources) =>
      makeArchive(config, sources, { ...options, folder, recordBytes }),
    );
    if (options.half !== "convert")
      await loadFile({ file }, destination, { ...options, keepSigningKey: true });
    return outcome;
  });
}
