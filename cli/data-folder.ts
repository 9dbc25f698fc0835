import fs from "node:fs";
import path from "node:path";
import { DatabaseSync } from "node:sqlite";

const SQLITE_BUSY = 5;
/** Long enough for an instance that is already stopping to finish. */
const WAIT_MS = 1000;

/**
 * Creates the folder if need be, and holds it for this process until the result is called.
 * SQLite is Node's one way to a lock that the system releases however a process ends.
 */
export function claimDataFolder(dataDir: string): () => void {
  try {
    // It holds the signing key and everyone's messages.
    fs.mkdirSync(dataDir, { recursive: true, mode: 0o700 });
    const lock = new DatabaseSync(path.join(dataDir, "lock"), { timeout: WAIT_MS });
    lock.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
    return () => lock.close();
  } catch (cause) {
    const { errcode, message } = cause as Error & { errcode?: number };
    const reason = errcode === SQLITE_BUSY ? "another instance is using it" : message;
    throw new Error(`Cannot keep data in ${dataDir}: ${reason}`, { cause });
  }
}
