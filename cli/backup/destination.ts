// Loads an archive or a snapshot into a deployed server, a running local one, or a data folder.
import { randomBytes } from "node:crypto";
import path from "node:path";
import type { Contents } from "../../src/features/operations/backup/record-writer.ts";
import { LAUNCHER_PREFIX } from "../../src/platform/operator-tokens.ts";
import { connect, Connection, type ConnectionFlags } from "../client/connection.ts";
import { bundle } from "../launcher/bundle.ts";
import { lockDataFolder, findRunning } from "../launcher/data-folder.ts";
import type { Runtime } from "../launcher/runtime.ts";
import { defaultDataDir } from "../toolchain/places.js";
import { ArchiveReader, ArchiveWriter } from "./archive.ts";
import { chooseSnapshot, copySnapshot } from "./copy-snapshot.ts";
import { type Input, openArchive } from "./input.ts";
import { loadArchive, type LoadOptions } from "./load-archive.ts";
import { openScratch, withFile } from "./scratch.ts";

/** A server that is running, or the path of a data folder with none. */
export type Destination = Connection | string;

export function findDestination(flags: ConnectionFlags, workingDir: string): Destination {
  const dataDir = path.resolve(workingDir, flags.data ?? defaultDataDir);
  const isRemote = Boolean(flags.url ?? (flags.data ? undefined : process.env.MYELIN_URL));
  if (!isRemote && flags["setup-token"]) throw new Error("--setup-token needs --url");
  return isRemote || findRunning(dataDir) ? connect(flags, workingDir) : dataDir;
}

/** Checks the whole archive before it loads any of it. */
export async function loadFile(
  input: Input,
  destination: Destination,
  options: LoadOptions,
): Promise<Contents> {
  return withFile(openArchive(input), async (file) => {
    const archive = await new ArchiveReader(file).verify((done, total) =>
      options.progress("Checking", done, total),
    );
    await loadInto(destination, options, (server, how) => loadArchive(server, archive, how));
    return archive.contents;
  });
}

/**
 * Loads a snapshot from the destination's own bucket, where its files are already. Every page is
 * read and checked before any is loaded.
 */
export const loadSnapshot = (
  which: string,
  destination: Destination,
  options: LoadOptions,
): Promise<Contents> =>
  loadInto(destination, options, async (server, how) => {
    const { progress } = how;
    const snapshot = await chooseSnapshot(server, which);
    return withFile(openScratch(), async (file) => {
      await copySnapshot(server, snapshot, new ArchiveWriter(file), {
        progress,
        withoutFiles: true,
      });
      const archive = await new ArchiveReader(file).verify(() => {});
      await loadArchive(server, archive, how);
      return archive.contents;
    });
  });

/** Loading makes garbage so fast that workerd would let hundreds of megabytes of it gather. */
const SMALL_HEAPS = "--optimize-for-size --max-semi-space-size=1 --heap-growing-percent=20";

/**
 * With any flag for V8, workerd warns that it has to compile its own scripts afresh. Jobs that outlived
 * a folder's database fail until it is loaded, and are tried again.
 */
const EXPECTED_LOGS = /bootstrap compile cache|"what":"job step failed"/;

function showLog({ message }: { message: string }): void {
  if (!EXPECTED_LOGS.test(message)) console.error(message);
}

/** A folder is given a server for as long as the loading takes. */
async function loadInto<Result>(
  destination: Destination,
  options: LoadOptions,
  load: (server: Connection, options: LoadOptions) => Promise<Result>,
): Promise<Result> {
  if (typeof destination !== "string") return load(destination, options);
  const dataDir = destination;
  const release = lockDataFolder(dataDir);
  let runtime: Runtime | undefined;
  try {
    const [built, { startRuntime }] = await Promise.all([
      bundle(),
      import("../launcher/runtime.ts"),
    ]);
    const token = LAUNCHER_PREFIX + randomBytes(32).toString("base64url");
    process.env.MINIFLARE_WORKERD_V8_FLAGS ??= SMALL_HEAPS;
    const [vars, miniflare] = [{ LAUNCHER_TOKEN: token }, { handleStructuredLogs: showLog }];
    const restart = async (): Promise<string> => {
      await runtime?.miniflare.dispose();
      runtime = undefined;
      runtime = await startRuntime({ bundle: built, dataDir, vars, miniflare });
      return runtime.url;
    };
    const server = new Connection(await restart(), token);
    // Recovery waits for the first real start, since this server lacks the flags to reach other servers.
    return await load(server, { ...options, restart, deferRecovery: true });
  } finally {
    await runtime?.miniflare.dispose();
    release();
  }
}
