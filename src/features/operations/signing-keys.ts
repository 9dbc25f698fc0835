// Hands the server's signing key to its operator, takes one from them, and makes a new one.
import { readRetiredOwnKeys } from "../../core/server-keys/own-keys.ts";
import { rememberSigningKeys } from "../../core/server/lasting-changes.ts";
import type { Server } from "../../core/server/server.ts";
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import type { KeyExport } from "../../platform/archive.ts";
import { signingKeyFromSeed } from "../../protocol/signing.ts";
import { together } from "../../store/database/sql.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import {
  findSigningKey,
  newSigningKey,
  replaceSigningKey,
  type SigningKeyRow,
} from "../../store/server/server.ts";
import { guardSettings, writeSettings } from "../../store/server/settings.ts";
import { conflict, unlessStale } from "./backup/steps.ts";

export async function exportKeys(server: Server, admin: Admin): Promise<KeyExport> {
  const [current, retired] = await server.db.batch([
    findSigningKey(),
    readRetiredOwnKeys(),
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

export async function importKey(server: Server, admin: Admin, key: SigningKeyRow): Promise<void> {
  const { keyId, publicKey } = signingKeyFromSeed(server.name, key.keyId, key.seed);
  const { signingKey: current } = server;
  if (current.keyId === keyId && current.publicKey === publicKey) return;
  const retired = await server.db.run(readRetiredOwnKeys());
  if ([current, ...retired].some((used) => used.keyId === keyId)) {
    throw conflict(
      `This server has already published a key named ${keyId}, and others remember it. Give the key another version`,
    );
  }
  await signWith(server, admin, key, "Imported a signing key");
}

/** Returns the new key's ID. */
export async function rotateKey(server: Server, admin: Admin): Promise<string> {
  const key = newSigningKey();
  await signWith(server, admin, key, "Rotated the signing key");
  return key.keyId;
}

/** Signs with this key from now on. The one before it stays published, as an old key. */
async function signWith(
  server: Server,
  admin: Admin,
  key: SigningKeyRow,
  action: string,
): Promise<void> {
  const write = together([
    guardSettings(server.version),
    replaceSigningKey(key),
    // This changes no setting, and makes every isolate reload the key.
    writeSettings([]),
    logAction(admin, { action, target: key.keyId }),
  ]);
  await unlessStale(
    writeAndWake(server, write, () => rememberSigningKeys(server)),
    "The server's keys or settings just changed. Try again",
  );
}
