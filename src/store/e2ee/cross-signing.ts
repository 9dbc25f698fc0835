import type { UserId } from "../../protocol/identifiers.ts";
import {
  type CrossSigningKey,
  type KeySignatures,
  mergeSignatures,
  type SignedKey,
} from "../../protocol/signed-keys.ts";
import {
  each,
  guard,
  inChunks,
  type Query,
  readInChunks,
  type Sql,
  sql,
  together,
} from "../database/sql.ts";
import { KEPT_SIGNATURES, type KeyRow, parseSignatures } from "./device-keys.ts";
import { unchangedSince } from "./device-list-changes.ts";

export interface OwnedKey extends CrossSigningKey {
  userId: UserId;
}

/**
 * Users' cross-signing keys as a viewer may see them. A user-signing key, and the signatures made
 * with it, are for its owner alone, so another server asks with no viewer. `taken` is SQL for how
 * many of the users to read.
 * https://spec.matrix.org/v1.19/client-server-api/#key-and-signature-security
 */
export const listCrossSigningKeys = (
  userIds: Iterable<UserId>,
  viewer: UserId | undefined,
  taken?: Sql,
): Query<OwnedKey[]> =>
  sql`SELECT k.user_id AS userId, usage, public_key AS publicKey, content, k.signatures,
        coalesce(s.signatures, '{}') AS viewers
      FROM ${each(userIds)} AS wanted CROSS JOIN cross_signing_keys AS k ON k.user_id = value
      LEFT JOIN user_signatures AS s ON usage = 'master' AND signer = ${viewer}
        AND s.user_id = k.user_id AND master_key = public_key
      WHERE ${taken ? sql`wanted.key < ${taken}` : sql`TRUE`}
        AND (usage != 'user_signing' OR k.user_id = ${viewer})`
    .all<KeyRow<OwnedKey> & { viewers: string }>()
    .map((rows) =>
      rows.map(({ signatures, viewers, ...key }) => ({
        ...key,
        signatures: mergeSignatures(parseSignatures(signatures), parseSignatures(viewers)),
      })),
    );

export const isCrossSigningKey = (userId: UserId, publicKey: string): Query<boolean> =>
  sql`SELECT 1 FROM cross_signing_keys
      WHERE user_id = ${userId} AND public_key = ${publicKey}`.exists();

/** Fails the batch unless the user's master key is still this one, or still absent. */
export const guardMasterKey = (userId: UserId, master: SignedKey | undefined): Query<number> =>
  guard(sql`${master?.content} IS (
    SELECT content FROM cross_signing_keys WHERE user_id = ${userId} AND usage = 'master')`);

export const hasMasterKey = (userId: UserId): Query<boolean> =>
  sql`SELECT 1 FROM cross_signing_keys WHERE user_id = ${userId} AND usage = 'master'`.exists();

export const deleteCrossSigningKeys = (userId: UserId): Query<number> =>
  sql`DELETE FROM cross_signing_keys WHERE user_id = ${userId}`.changes();

export const saveCrossSigningKey = (userId: UserId, key: CrossSigningKey): Query<number> =>
  sql`INSERT INTO cross_signing_keys (user_id, usage, public_key, content, signatures)
      VALUES (${userId}, ${key.usage}, ${key.publicKey}, ${key.content},
        ${JSON.stringify(key.signatures)})
      ON CONFLICT DO UPDATE SET public_key = excluded.public_key, content = excluded.content,
        signatures = ${KEPT_SIGNATURES}`.changes();

/** Adds a user's own signatures. Does nothing if the key has been replaced since it was signed. */
export const signMasterKey = (userId: UserId, key: SignedKey): Query<number> =>
  sql`UPDATE cross_signing_keys
      SET signatures = json_patch(signatures, ${JSON.stringify(key.signatures)})
      WHERE user_id = ${userId} AND usage = 'master' AND content = ${key.content}`.changes();

export const saveUserSignature = (
  signer: UserId,
  master: OwnedKey,
  signatures: KeySignatures,
): Query<number> =>
  sql`INSERT OR REPLACE INTO user_signatures (signer, user_id, master_key, signatures)
      VALUES (${signer}, ${master.userId}, ${master.publicKey},
        ${JSON.stringify(signatures)})`.changes();

/** A local user's signatures on those of these keys that are master keys, by their owners. */
export const listUserSignatures = (
  signer: UserId,
  keys: readonly OwnedKey[],
): Query<Map<UserId, KeySignatures>> =>
  readInChunks<{ user_id: UserId; signatures: string }>(
    keys
      .filter(({ usage }) => usage === "master")
      .map(({ userId, publicKey }) => ({ userId, publicKey })),
    (rows) => sql`
      SELECT user_id, signatures FROM ${rows} CROSS JOIN user_signatures
        ON signer = ${signer} AND user_id = value ->> 'userId'
          AND master_key = value ->> 'publicKey'`,
  ).map((rows) => new Map(rows.map((row) => [row.user_id, parseSignatures(row.signatures)])));

/**
 * Replaces a remote user's cross-signing keys, and their signatures too, with what their server
 * sent.
 */
export const replaceSigningKeys = (
  userId: UserId,
  keys: readonly CrossSigningKey[],
): Query<unknown> =>
  together([
    deleteCrossSigningKeys(userId),
    ...keys.map((key) => saveCrossSigningKey(userId, key)),
  ]);

/**
 * Like `replaceSigningKeys`, for keys fetched at a stream position. A user who has had an update
 * since then is skipped.
 */
export const replaceFetchedKeys = (
  users: readonly { userId: UserId; keys: readonly OwnedKey[] }[],
  askedAt: number,
): Query<unknown> =>
  together([
    inChunks(
      users.map(({ userId }) => userId),
      (rows) => sql`
        DELETE FROM cross_signing_keys WHERE user_id IN (
          SELECT value FROM ${rows} AS owner WHERE ${unchangedSince(sql`owner.value`, askedAt)})`,
    ),
    inChunks(
      users
        .flatMap(({ keys }) => keys)
        .map((key) => ({ ...key, signatures: JSON.stringify(key.signatures) })),
      (rows) => sql`
        INSERT INTO cross_signing_keys (user_id, usage, public_key, content, signatures)
        SELECT value ->> 'userId', value ->> 'usage', value ->> 'publicKey',
          value ->> 'content', value ->> 'signatures'
        FROM ${rows} AS fetched WHERE ${unchangedSince(sql`fetched.value ->> 'userId'`, askedAt)}`,
    ),
  ]);
