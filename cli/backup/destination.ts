// Loads an archive file into a deployed server, a running local one, or a data folder.
import { randomBytes } from "node:crypto";
import fs from "node:fs/promises";
import path from "node:path";
import { LAUNCHER_PREFIX } from "../../src/platform/operator-tokens.ts";
import { connect, Connection, type ConnectionFlags } from "../client/connection.ts";
import { bundle } from "../launcher/bundle.ts";
import { lockDataFolder, findRunning } from "../launcher/data-folder.ts";
import type { Runtime } from "../launcher/runtime.ts";
import { defaultDataDir } from "../toolchain/places.js";
import { ArchiveReader, type Contents, type VerifiedArchive } from "./archive.ts";
import { loadArchive, type LoadOptions } from "./load-archive.ts";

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
  name: string,
  destination: Destination,
  options: LoadOptions,
): Promise<Contents> {
  const file = await openFile(name);
  try {
    const archive = await new ArchiveReader(file).verify((done, total) =>
      options.progress("Checking", done, total),
    );
    if (typeof destination === "string") await loadFolder(destination, archive, options);
    else await loadArchive(destination, archive, options);
    return archive.contents;
  } finally {
    await file.close();
  }
}

async function openFile(file: string): Promise<fs.FileHandle> {
  const stats = await fs.stat(file).catch(() => undefined);
  if (!stats?.isFile()) throw new Error(`There is no file at ${file}`);
  return fs.open(file);
}

/** Runs a server on the folder for as long as the loading takes. */
async function loadFolder(
  dataDir: string,
  archive: VerifiedArchive,
  options: LoadOptions,
): Promise<void> {
  const release = lockDataFolder(dataDir);
  let runtime: Runtime | undefined;
  try {
    const [built, { startRuntime }] = await Promise.all([
      bundle(),
      import("../launcher/runtime.ts"),
    ]);
    const token = LAUNCHER_PREFIX + randomBytes(32).toString("base64url");
    runtime = await startRuntime({ bundle: built, dataDir, vars: { LAUNCHER_TOKEN: token } });
    // Recovery waits for the first real start, since this server lacks the flags to reach other servers.
    await loadArchive(new Connection(runtime.url, token), archive, {
      ...options,
      deferRecovery: true,
    });
  } finally {
    await runtime?.miniflare.dispose();
    release();
  }
}
