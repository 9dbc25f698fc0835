// Hands the server's signing key to its operator, and takes one from them.
import { readRetiredOwnKeys } from "../../core/server-keys/own-keys.ts";
import type { Server } from "../../core/server/server.ts";
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import type { KeyExport } from "../../platform/archive.ts";
import { signingKeyFromSeed } from "../../protocol/signing.ts";
import { together } from "../../store/database/sql.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import {
  findSigningKey,
  replaceSigningKey,
  type SigningKeyRow,
} from "../../store/server/server.ts";
import { guardSettings, writeSettings } from "../../store/server/settings.ts";
import { conflict, unlessStale } from "./backup/steps.ts";

export async function exportKeys(server: Server, admin: Admin): Promise<KeyExport> {
  const [current, retired] = await server.db.batch([
    findSigningKey(),
    readRetiredOwnKeys(server),
    logAction(admin, { action: "Exported the signing key" }),
  ]);
  if (!current) throw new Error("The server has no signing key");
  return {
    key_id: current.keyId,
    seed: current.seed,
    old_verify_keys: Object.fromEntries(
      retired.map(({ keyId, publicKey, validUntil }) => [
        keyId,
        { key: publicKey, expired_ts: validUntil },
      ]),
    ),
  };
}

/** Signs with this key from now on. The one before it stays published, as an old key. */
export async function importKey(server: Server, admin: Admin, key: SigningKeyRow): Promise<void> {
  const { keyId, publicKey } = signingKeyFromSeed(server.name, key.keyId, key.seed);
  const { signingKey: current } = server;
  if (current.keyId === keyId && current.publicKey === publicKey) return;
  const retired = await server.db.run(readRetiredOwnKeys(server));
  if ([current, ...retired].some((used) => used.keyId === keyId)) {
    throw conflict(
      `This server has already published a key named ${keyId}, and others remember it. Give the key another version`,
    );
  }
  const write = together([
    guardSettings(server.version),
    replaceSigningKey(key),
    // This changes no setting, and makes every isolate reload the key.
    writeSettings([]),
    logAction(admin, { action: "Imported a signing key", target: keyId }),
  ]);
  await unlessStale(
    writeAndWake(server, write),
    "The server's keys or settings just changed. Try again",
  );
}
