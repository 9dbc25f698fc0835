// Reads the changes that a rollback must not undo, and makes them again after one.
import { localpartOf, type UserId } from "../../protocol/identifiers.ts";
import { deleteScopedTokensByHash } from "../auth/scoped-tokens.ts";
import { inChunks, type Query, sql, together } from "../database/sql.ts";
import {
  findSigningKey,
  KEY_HANDOVER_MS,
  listOldKeys,
  newSigningKey,
  publicKeyOf,
  replaceSigningKey,
} from "../server/server.ts";
import { revokeAdminLogins, revokeLoginsMadeBy } from "../users/admin-logins.ts";
import { keyOfDevice } from "../users/devices.ts";
import { keyOfUser } from "../users/users.ts";
import type {
  AccountAccess,
  AppserviceAccess,
  FinalisedDelay,
  InvitationAccess,
  LastingChange,
  PublishedKeys,
  Registration,
  ReplacedLogin,
  SpentToken,
} from "./deployment-memory.ts";

/** A deactivated account counts as locked, so that after a rollback an admin can undo a mistake. */
export const findAccountAccess = (userId: UserId): Query<AccountAccess | undefined> =>
  sql`SELECT json_object('kind', 'account', 'id', user_id, 'passwordHash', password_hash,
        'admin', admin, 'suspended', suspended, 'locked', locked OR deactivated_at IS NOT NULL,
        'shadowBanned', shadow_banned,
        'deviceKeys', (SELECT json_group_array(device_key) FROM devices WHERE user_key = users.user_key),
        'lastDeviceKey', (SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'devices'),
        'addresses', (SELECT json_group_array(address) FROM email_addresses WHERE user_key = users.user_key),
        'issuers', (SELECT json_group_array(issuer) FROM linked_identities WHERE user_key = users.user_key)
      ) AS json FROM users WHERE user_id = ${userId}`
    .first<{ json: string }>()
    .map((row) => row && (JSON.parse(row.json) as AccountAccess));

export const findRegistration = (userId: UserId): Query<Registration | undefined> =>
  sql`SELECT json_object('kind', 'registration', 'id', user_id, 'passwordHash', password_hash,
        'identities', (SELECT json_group_array(json_object('issuer', issuer, 'subject', subject))
          FROM linked_identities WHERE user_key = users.user_key)
      ) AS json FROM users WHERE user_id = ${userId}`
    .first<{ json: string }>()
    .map((row) => row && (JSON.parse(row.json) as Registration));

export const findReplacedLogin = (
  userId: UserId,
  deviceId: string,
): Query<ReplacedLogin | undefined> =>
  sql`SELECT 'login' AS kind, ${keyOfDevice(userId, deviceId)} AS id WHERE id IS NOT NULL`.first();

export const findPublishedKeys = (): Query<PublishedKeys | undefined> =>
  together([findSigningKey(), listOldKeys()]).map(
    ([key, old]) =>
      key && {
        kind: "keys",
        id: "signing",
        current: { keyId: key.keyId, publicKey: publicKeyOf(key) },
        old,
      },
  );

/**
 * Recreates the accounts that a rollback lost. Other servers know their user IDs, so no stranger
 * may take those. The accounts are locked, because the rollback may be meant to undo the work of
 * whoever made them.
 */
function registerAgain(registrations: readonly Registration[]): Query<unknown> {
  const now = Date.now();
  return together([
    inChunks(
      registrations,
      (rows) => sql`INSERT OR IGNORE INTO users (user_id, password_hash, locked, created_at)
        SELECT value ->> 'id', value ->> 'passwordHash', 1, ${now} FROM ${rows}`,
    ),
    inChunks(
      registrations.map(({ id }) => ({
        id,
        fields: JSON.stringify({ displayname: localpartOf(id) }),
      })),
      (rows) => sql`INSERT OR IGNORE INTO profiles (user_key, fields)
        SELECT user_key, value ->> 'fields' FROM ${rows} CROSS JOIN users ON user_id = value ->> 'id'
        WHERE created_at = ${now}`,
    ),
    inChunks(
      registrations.flatMap(({ id, identities }) => identities.map((each) => ({ ...each, id }))),
      (rows) => sql`INSERT OR IGNORE INTO linked_identities (issuer, subject, user_key)
        SELECT value ->> 'issuer', value ->> 'subject', user_key
        FROM ${rows} CROSS JOIN users ON user_id = value ->> 'id' WHERE created_at = ${now}`,
    ),
  ]);
}

/** Revokes replaced logins again. Each device stays, with its keys, for its owner to log in on. */
const endLoginsAgain = (logins: readonly ReplacedLogin[]): Query<unknown> =>
  together(
    [sql`access_tokens`, sql`oauth_logins`, sql`pushers`].map((table) =>
      inChunks(
        logins,
        (rows) =>
          sql`DELETE FROM ${table} WHERE device_key IN (SELECT value ->> 'id' FROM ${rows})`,
      ),
    ),
  );

/**
 * Repeats changes to accounts' access, but only those that take rights away. A restricted admin
 * stops being an admin, because the admin who could lift the restriction may have been lost, and
 * set-up opens again only for a server that has none.
 */
const endAccessAgain = (accounts: readonly AccountAccess[]): Query<unknown> =>
  together([
    inChunks(
      accounts,
      (rows) => sql`DELETE FROM devices WHERE device_key IN (
        SELECT device_key FROM ${rows} AS account CROSS JOIN users ON user_id = account.value ->> 'id'
        CROSS JOIN devices USING (user_key)
        WHERE device_key <= account.value ->> 'lastDeviceKey' AND device_key NOT IN (
          SELECT kept.value FROM json_each(account.value, '$.deviceKeys') AS kept))`,
    ),
    inChunks(
      accounts,
      (rows) => sql`DELETE FROM email_addresses WHERE address IN (
        SELECT address FROM ${rows} AS account CROSS JOIN users ON user_id = account.value ->> 'id'
        CROSS JOIN email_addresses USING (user_key)
        WHERE address NOT IN (SELECT kept.value FROM json_each(account.value, '$.addresses') AS kept))`,
    ),
    inChunks(
      accounts,
      (rows) => sql`DELETE FROM linked_identities WHERE (issuer, subject) IN (
        SELECT issuer, subject FROM ${rows} AS account CROSS JOIN users
          ON user_id = account.value ->> 'id'
        CROSS JOIN linked_identities USING (user_key)
        WHERE issuer NOT IN (SELECT kept.value FROM json_each(account.value, '$.issuers') AS kept))`,
    ),
    inChunks(
      accounts,
      (rows) => sql`UPDATE users SET
          password_hash = coalesce(value ->> 'passwordHash', password_hash),
          locked = locked OR value ->> 'locked',
          suspended = suspended OR value ->> 'suspended',
          shadow_banned = shadow_banned OR value ->> 'shadowBanned' IS 1,
          admin = admin AND value ->> 'admin' AND NOT (value ->> 'locked' OR value ->> 'suspended')
        FROM ${rows} WHERE user_id = value ->> 'id' AND deactivated_at IS NULL`,
    ),
    revokeAdminLogins(),
    // The change may have been to sign out everywhere, which ends an admin's logins as others.
    ...accounts.filter(({ admin }) => admin).map(({ id }) => revokeLoginsMadeBy(keyOfUser(id))),
  ]);

const endAppserviceTokensAgain = (appservices: readonly AppserviceAccess[]): Query<unknown> =>
  together([
    inChunks(
      appservices.filter(({ asTokenHash }) => asTokenHash === null),
      (rows) => sql`DELETE FROM bridges WHERE bridge_id IN (SELECT value ->> 'id' FROM ${rows})`,
    ),
    inChunks(
      appservices.filter(({ asTokenHash }) => asTokenHash !== null),
      (rows) => sql`UPDATE OR REPLACE bridges SET as_token_hash = value ->> 'asTokenHash'
        FROM ${rows} WHERE bridge_id = value ->> 'id'`,
    ),
  ]);

/**
 * Repeats changes to invitations' limits. Uses are not counted again, as the rollback undid them.
 */
const limitInvitationsAgain = (invitations: readonly InvitationAccess[]): Query<unknown> =>
  together([
    inChunks(
      invitations.filter(({ limits }) => limits === null),
      (rows) =>
        sql`DELETE FROM registration_tokens WHERE token IN (SELECT value ->> 'id' FROM ${rows})`,
    ),
    inChunks(
      invitations.filter(({ limits }) => limits !== null),
      (rows) => sql`UPDATE registration_tokens
        SET uses_allowed = value ->> '$.limits.usesAllowed',
          expires_at = value ->> '$.limits.expiresAt'
        FROM ${rows} WHERE token = value ->> 'id'`,
    ),
  ]);

const finaliseAgain = (delays: readonly FinalisedDelay[]): Query<unknown> =>
  inChunks(
    delays,
    (
      rows,
    ) => sql`UPDATE delayed_events SET finalised_at = ${Date.now()}, event_id = value ->> 'eventId'
      FROM ${rows} WHERE delay_id = value ->> 'id' AND finalised_at IS NULL`,
  );

/**
 * Publishes every key as an old one, so that what each signed can still be verified, and makes a new
 * key. The key that the rollback brought back may have leaked, and a later one may have been imported
 * by whoever the rollback is meant to undo.
 */
export function replaceKeysAgain({ current, old }: PublishedKeys): Query<unknown> {
  const keys = [...old, { ...current, expiredAt: Date.now() + KEY_HANDOVER_MS }];
  return together([
    inChunks(
      keys,
      (rows) => sql`UPDATE signing_keys SET expired_at = value ->> 'expiredAt'
        FROM ${rows} WHERE key_id = value ->> 'keyId'`,
    ),
    inChunks(
      keys,
      (rows) => sql`INSERT OR IGNORE INTO old_verify_keys (key_id, public_key, expired_at)
        SELECT value ->> 'keyId', value ->> 'publicKey', value ->> 'expiredAt' FROM ${rows}
        WHERE value ->> 'keyId' NOT IN (SELECT key_id FROM signing_keys)`,
    ),
    replaceSigningKey(newSigningKey()),
  ]);
}

const spendTokensAgain = (tokens: readonly SpentToken[]): Query<unknown> =>
  inChunks(
    tokens,
    (rows) =>
      sql`INSERT OR IGNORE INTO spent_set_up_tokens (token_hash) SELECT value ->> 'id' FROM ${rows}`,
  );

export const repeatChanges = (changes: readonly LastingChange[]): Query<unknown> =>
  together([
    registerAgain(changes.filter((change) => change.kind === "registration")),
    endAccessAgain(changes.filter((change) => change.kind === "account")),
    endLoginsAgain(changes.filter((change) => change.kind === "login")),
    endAppserviceTokensAgain(changes.filter((change) => change.kind === "bridge")),
    limitInvitationsAgain(changes.filter((change) => change.kind === "invitation")),
    deleteScopedTokensByHash(
      changes.flatMap(({ kind, id }) => (kind === "scoped-token" ? id : [])),
    ),
    // Any browser may have signed out in the lost time, and signing in again costs little.
    sql`DELETE FROM browser_sessions`.changes(),
    finaliseAgain(changes.filter((change) => change.kind === "delay")),
    spendTokensAgain(changes.filter((change) => change.kind === "spent")),
    ...changes.filter((change) => change.kind === "keys").map(replaceKeysAgain),
  ]);
