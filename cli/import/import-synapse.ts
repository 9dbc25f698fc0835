// The whole of an import: refusing a Synapse that is running, converting it, and loading the archive.
import { createHash } from "node:crypto";
import fs from "node:fs/promises";
import path from "node:path";
import { setFlagsFromString } from "node:v8";
import manifest from "../../package.json" with { type: "json" };
import { ArchiveWriter } from "../backup/archive.ts";
import { type Destination, loadFile } from "../backup/destination.ts";
import { checkAccess } from "../backup/load-archive.ts";
import type { Progress } from "../backup/transfer.ts";
import { lockDataFolder } from "../launcher/data-folder.ts";
import { fingerprintMas } from "./accounts/mas.ts";
import { convert, type Outcome } from "./convert.ts";
import { type Sources, withSources } from "./databases.ts";
import type { SynapseConfig } from "./frame/config.ts";
import type { Source } from "./frame/source.ts";

export interface ImportOptions {
  /** The import makes a folder of its own in this one. */
  scratch: string;
  databaseTargetMb?: number;
  startOver?: boolean;
  progress: Progress;
}

/** Kept beside a finished archive. */
interface Converted {
  fingerprint: string;
  outcome: Outcome;
}

const hashOf = (value: unknown): string =>
  createHash("sha256").update(JSON.stringify(value)).digest("hex");

/**
 * An import holds little, but makes garbage so fast that V8 would let hundreds of megabytes of it
 * gather. With these flags the heap stays near the size of what is in use.
 */
function keepHeapSmall(): void {
  setFlagsFromString("--semi-space-growth-factor=1");
  setFlagsFromString("--heap-growing-percent=30");
}

/** Lends a folder that has the same name on every run, so that a run clears what the last one left. */
async function inOwnFolder<Result>(
  folder: string,
  use: (drafts: string) => Promise<Result>,
): Promise<Result> {
  const release = lockDataFolder(folder);
  const drafts = path.join(folder, "draft");
  try {
    await fs.rm(drafts, { recursive: true, force: true });
    await fs.mkdir(drafts, { mode: 0o700 });
    return await use(drafts);
  } catch (cause) {
    if (!/ENOSPC|disk is full/.test((cause as Error).message)) throw cause;
    throw new Error(
      `The disk that holds ${folder} is full. Give --scratch a folder on a larger one`,
      { cause },
    );
  } finally {
    await fs.rm(drafts, { recursive: true, force: true });
    release();
  }
}

const folderFor = (work: string, config: SynapseConfig, { scratch }: ImportOptions): string =>
  path.join(scratch, `myelin-${work}-${hashOf([config.serverName, config.files]).slice(0, 12)}`);

export async function checkSynapse(
  config: SynapseConfig,
  options: ImportOptions,
): Promise<Outcome> {
  keepHeapSmall();
  const folder = folderFor("check", config, options);
  const outcome = await inOwnFolder(folder, (drafts) =>
    withSources(config, (sources) => convert(config, sources, { ...options, folder: drafts })),
  );
  await fs.rm(folder, { recursive: true });
  return outcome;
}

async function requireStopped(source: Source): Promise<void> {
  if (!(await source.isInUse())) return;
  const ifKilled =
    source.engine === "sqlite" ? ". If it was killed, start it and stop it again" : "";
  throw new Error(
    `Synapse is still using ${source.label}, and what it wrote from now on would be lost. Stop it and its workers, and close any other program that has the database open${ifKilled}`,
  );
}

/** Makes the archive, unless an earlier run made it from a Synapse that has not changed since. */
async function makeArchive(
  config: SynapseConfig,
  sources: Sources,
  { file, drafts, ...options }: ImportOptions & { file: string; drafts: string },
): Promise<Outcome> {
  const takeFingerprint = async (): Promise<string> => {
    await requireStopped(sources.source);
    return hashOf([
      manifest.version,
      config.options,
      await fingerprintMas(config),
      options.databaseTargetMb,
      await sources.source.fingerprint(),
    ]);
  };
  const [fingerprint, record] = [await takeFingerprint(), `${file}.json`];
  const earlier = await fs.readFile(record, "utf8").then(
    (text) => JSON.parse(text) as Converted,
    () => undefined,
  );
  if (earlier?.fingerprint === fingerprint && !options.startOver) return earlier.outcome;

  await Promise.all([record, file].map((name) => fs.rm(name, { force: true })));
  const [partial, partialRecord] = [path.join(drafts, "archive"), path.join(drafts, "record")];
  const handle = await fs.open(partial, "wx", 0o600);
  try {
    const archive = new ArchiveWriter(handle);
    const outcome = await convert(config, sources, { ...options, folder: drafts, archive });
    if ((await takeFingerprint()) !== fingerprint) {
      throw new Error(
        "Synapse or matrix-authentication-service wrote to its database during the import. Nothing was loaded. Stop it so that it does not restart, and run this again",
      );
    }
    await handle.sync();
    await fs.writeFile(
      partialRecord,
      JSON.stringify({ fingerprint, outcome } satisfies Converted),
      { flush: true },
    );
    await fs.rename(partial, file);
    await fs.rename(partialRecord, record);
    return outcome;
  } finally {
    await handle.close();
  }
}

export async function importSynapse(
  config: SynapseConfig,
  destination: Destination,
  options: ImportOptions,
): Promise<Outcome> {
  keepHeapSmall();
  if (typeof destination !== "string") await checkAccess(destination);
  const folder = folderFor("import", config, options);
  const file = path.join(folder, "archive");
  const outcome = await inOwnFolder(folder, async (drafts) => {
    const made = await withSources(config, (sources) =>
      makeArchive(config, sources, { ...options, file, drafts }),
    );
    await fs.rm(drafts, { recursive: true });
    await loadFile(file, destination, options).catch((cause: Error) => {
      const kept = `A copy of Synapse's data is kept in ${folder} for the next run. Delete it if you give up.`;
      throw new Error(`${cause.message}\n${kept}`, { cause });
    });
    return made;
  });
  await fs.rm(folder, { recursive: true });
  return outcome;
}
