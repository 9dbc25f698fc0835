import { randomLetters } from "../../platform/random.ts";
import { generateSeed, signingKeyFromSeed } from "../../protocol/signing.ts";
import { Query, sql, together } from "../database/sql.ts";
import { expectHead } from "../database/stream.ts";

export interface ServerRow {
  name: string;
  epoch: string;
  /**
   * After a restore or a rollback, the last stream position that is still valid from the previous
   * epoch.
   */
  epochPosition?: number | null;
  version: string;
}

export interface SigningKeyRow {
  keyId: string;
  seed: string;
}

export interface OldKey {
  keyId: string;
  publicKey: string;
  expiredAt: number;
}

export const newSigningKey = (): SigningKeyRow => ({
  keyId: `ed25519:${randomLetters(8)}`,
  seed: generateSeed(),
});

export const findServer = (): Query<ServerRow | undefined> =>
  sql`SELECT name, epoch, epoch_position AS epochPosition, version FROM server`.first();

/** What shows whether an isolate's copy of the server is current. A server with no name has no stamp. */
export interface StampAndHead {
  epoch: string | null;
  version: string | null;
  head: number;
}

export function findStampAndHead(): Query<StampAndHead> {
  const noteHead = expectHead();
  return sql`SELECT epoch, version, position AS head FROM stream LEFT JOIN server`
    .all<StampAndHead>()
    .map(([row]) => {
      const { head, ...stamp } = row as StampAndHead;
      return { ...stamp, head: noteHead(head) };
    });
}

/** The region that D1 answers from. Only production names one. */
export const findRegion = (): Query<string | undefined> =>
  new Query([sql`SELECT 1`], ([result]) => result?.meta.served_by_region);

export const findSigningKey = (): Query<SigningKeyRow | undefined> =>
  sql`SELECT key_id AS keyId, seed FROM signing_keys
      WHERE expired_at IS NULL ORDER BY created_at DESC LIMIT 1`.first();

const listExpiredSigningKeys = (): Query<(SigningKeyRow & { expiredAt: number })[]> =>
  sql`SELECT key_id AS keyId, seed, expired_at AS expiredAt FROM signing_keys
      WHERE expired_at IS NOT NULL`.all();

const listOldVerifyKeys = (): Query<OldKey[]> =>
  sql`SELECT key_id AS keyId, public_key AS publicKey, expired_at AS expiredAt
      FROM old_verify_keys`.all();

export const publicKeyOf = ({ keyId, seed }: SigningKeyRow): string =>
  signingKeyFromSeed("", keyId, seed).publicKey;

/** The keys that the server no longer signs with, and still publishes. */
export const listOldKeys = (): Query<OldKey[]> =>
  together([listExpiredSigningKeys(), listOldVerifyKeys()]).map(([expired, publicOnly]) =>
    expired
      .map((key) => ({ keyId: key.keyId, publicKey: publicKeyOf(key), expiredAt: key.expiredAt }))
      .concat(publicOnly),
  );

/** An isolate may sign with the old key until it has read the change, so that key expires a little later. */
export const KEY_HANDOVER_MS = 60_000;

export const replaceSigningKey = ({ keyId, seed }: SigningKeyRow): Query<unknown> =>
  together([
    sql`UPDATE signing_keys SET expired_at = ${Date.now() + KEY_HANDOVER_MS}
        WHERE expired_at IS NULL`.changes(),
    sql`INSERT INTO signing_keys (key_id, seed, created_at)
        VALUES (${keyId}, ${seed}, ${Date.now()})`.changes(),
  ]);

export const listStoredSettings = (): Query<Record<string, string>> =>
  sql`SELECT name, value FROM settings`
    .all<{ name: string; value: string }>()
    .map((rows) => Object.fromEntries(rows.map(({ name, value }) => [name, value])));

/**
 * Stores the server's name and first signing key, unless it has them. If requests race, one sets
 * both.
 */
export const initialiseServer = (server: ServerRow, key: SigningKeyRow): Query<unknown> =>
  together([
    sql`INSERT INTO signing_keys (key_id, seed, created_at)
        SELECT ${key.keyId}, ${key.seed}, ${Date.now()}
        WHERE NOT EXISTS (SELECT 1 FROM server)`.changes(),
    sql`INSERT INTO server (only_row, name, epoch, version)
        VALUES (1, ${server.name}, ${server.epoch}, ${server.version})
        ON CONFLICT DO NOTHING`.changes(),
  ]);
