// Deletes what the server holds of an erased user, apart from their events. docs/guide/erasure.md says
// what is left, and why.
import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { deleteSome } from "../database/expired-rows.ts";
import { type Query, sql, together } from "../database/sql.ts";
import { type Cursor, readSlice, type Table } from "../database/table-scans.ts";
import { deleteCrossSigningKeys } from "../e2ee/cross-signing.ts";
import type { MediaRef } from "../media/media.ts";
import { QUARANTINED_BY } from "../media/quarantined-media.ts";
import { jsonOf } from "../room/event-json.ts";
import { membershipsOf } from "../room/shared-rooms.ts";
import { deleteAccountData } from "../users/account-data.ts";
import { deleteProfile } from "../users/profiles.ts";

export interface ErasedUser {
  userId: UserId;
  userKey: number;
}

/** Deletes the user's rows from the tables in which one user can have only a few. */
export const deleteUserData = ({ userId, userKey }: ErasedUser): Query<unknown> =>
  together([
    deleteProfile(userKey),
    deleteAccountData(userKey),
    deleteCrossSigningKeys(userId),
    ...[
      sql`DELETE FROM filters WHERE user_key = ${userKey}`,
      sql`DELETE FROM thread_subscriptions WHERE user_key = ${userKey}`,
      sql`DELETE FROM auto_joins WHERE user_key = ${userKey}`,
      sql`DELETE FROM allowances WHERE holder = ${userId}`,
      sql`DELETE FROM rate_overrides WHERE user_id = ${userId}`,
      sql`DELETE FROM presence WHERE user_id = ${userId}`,
      sql`DELETE FROM delayed_events WHERE user_key = ${userKey}`,
      sql`DELETE FROM openid_tokens WHERE user_key = ${userKey}`,
      sql`DELETE FROM space_walks WHERE user_key = ${userKey}`,
      // These two tables show whom the user has verified. Device list changes are blanked and not
      // deleted, since their rows number the user's changes.
      sql`DELETE FROM user_signatures WHERE signer = ${userId}`,
      sql`UPDATE device_list_changes SET subject = user_id
          WHERE user_id = ${userId} AND kind = 'user-signature'`,
    ].map((statement) => statement.changes()),
  ]);

/** Deletes what can go at once, and records that the rest is due. */
export const beginErasure = (user: ErasedUser): Query<unknown> =>
  together([
    sql`INSERT OR IGNORE INTO erasures (user_key, avatar_url) VALUES (${user.userKey},
          (SELECT fields ->> '$.avatar_url' FROM profiles WHERE user_key = ${user.userKey}))`.changes(),
    deleteUserData(user),
  ]);

export const findUnfinishedErasure = (): Query<ErasedUser | undefined> =>
  sql`SELECT user_id AS userId, user_key AS userKey FROM erasures CROSS JOIN users USING (user_key)
      LIMIT 1`.first();

export const finishErasure = (userKey: number): Query<unknown> =>
  sql`DELETE FROM erasures WHERE user_key = ${userKey}`.changes();

/** Deletes some of the receipts in a slice of the user's rooms, and says whether there may be more. */
export const deleteReceiptsOf = (
  { userId, userKey }: ErasedUser,
  after: Cursor | undefined,
): Query<{ next: Cursor | undefined; result: boolean }> =>
  readSlice(membershipsOf(userKey), after, (rooms) =>
    together([
      deleteSome(
        sql`receipts WHERE room_key IN (SELECT room_key FROM ${rooms}) AND user_id = ${userId}`,
      ),
      deleteSome(sql`read_positions WHERE user_key = ${userKey}`),
    ]).map((more) => more.includes(true)),
  );

/**
 * Every member event that a user has had. The user is leaving their rooms during the scan, which
 * lowers `until`, so only a backward scan misses none.
 */
const memberEventsOf = (userId: UserId): Table => ({
  from: sql`room_state INDEXED BY room_state_by_member`,
  where: sql`state_key = ${userId} AND membership IS NOT NULL`,
  key: ["membership", "until", "room_key", "type", "since"],
  columns: sql`event_key, membership`,
  backwards: true,
  rows: 2500,
});

/**
 * Some of the user's own uploads that they have had as an avatar, in their profile or in a slice of
 * their member events. Those that an admin has quarantined or protected are left out.
 */
export const listAvatarFiles = (
  { userId, userKey }: ErasedUser,
  after: Cursor | undefined,
): Query<{ next: Cursor | undefined; result: MediaRef[] }> =>
  readSlice(memberEventsOf(userId), after, (slice) =>
    sql`SELECT origin, media_id AS mediaId, sha256 FROM (
          SELECT avatar_url AS url FROM erasures WHERE user_key = ${userKey}
          UNION
          SELECT ${jsonOf(sql`s.event_key`)} ->> '$.content.avatar_url'
          FROM ${slice} AS s WHERE membership IN ('join', 'knock', 'invite'))
        CROSS JOIN server CROSS JOIN media AS m
          ON origin = server.name AND media_id = substr(url, length('mxc://' || server.name || '/') + 1)
        WHERE url = printf('mxc://%s/%s', origin, media_id) AND +user_key = ${userKey}
          AND NOT protected AND ${QUARANTINED_BY} IS NULL
        LIMIT ${UPKEEP_LIMITS.filesPerPass}`.all<MediaRef>(),
  );
