import { type Membership, MEMBERSHIPS } from "../../protocol/events.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { each, type Query, type Sql, sql, together } from "../database/sql.ts";
import { keyOfUser } from "../users/users.ts";
import { keyOfRoom } from "./commit.ts";

const LATEST_SERIAL = sql`(SELECT coalesce(max(serial), 0) FROM sync_leases)`;

/**
 * Returns when the user's lease ends. It writes only if the lease would not last as long as `needed`,
 * and `provided` holds.
 */
export function renewLease(
  userId: UserId,
  { needed, until, provided = sql`TRUE` }: { needed: number; until: number; provided?: Sql },
): Query<number> {
  const stored = sql`SELECT until FROM sync_leases WHERE user_key = ${keyOfUser(userId)}`;
  return together([
    sql`INSERT INTO sync_leases (serial, user_key, until)
        SELECT ${LATEST_SERIAL} + 1, user_key, ${until} FROM users
        WHERE user_id = ${userId} AND coalesce((${stored}), 0) < ${needed} AND ${provided}
        ON CONFLICT (user_key) DO UPDATE SET serial = excluded.serial, until = excluded.until`.changes(),
    stored.first<{ until: number }>(),
  ]).map(([, lease]) => lease?.until ?? 0);
}

/** Gives a new lease to everybody who is signed in. */
export const leaseToAll = (until: number): Query<unknown> =>
  sql`REPLACE INTO sync_leases (serial, user_key, until)
      SELECT ${LATEST_SERIAL} + row_number() OVER (), user_key, ${until} FROM (
        SELECT DISTINCT user_key FROM access_tokens JOIN devices USING (device_key))`.changes();

/** A moment in the history of leases and of memberships. */
export interface LeaseMark {
  serial: number;
  position: number;
}

/** A local user. Their key decides which notifier holds their syncs' sockets. */
export interface LocalUser {
  userId: UserId;
  userKey: number;
}

export interface Leaseholder extends LocalUser {
  until: number;
  membership: Membership;
  /** The stream position of that membership. */
  position: number;
}

/**
 * Those with a lease and any membership of a room. Given a mark, only those for whom either has
 * changed since, at a cost that does not depend on the size of the room.
 */
export function listLeaseholders(
  roomId: RoomId,
  since: LeaseMark | undefined,
): Query<{ mark: LeaseMark; holders: Leaseholder[] }> {
  const columns = sql`user_id, user_key, until, membership, position`;
  const moved = sql`
    SELECT ${columns} FROM ${each(MEMBERSHIPS)} CROSS JOIN memberships
      ON room_key = ${keyOfRoom(roomId)} AND membership = value AND position > ${since?.position ?? 0}
    CROSS JOIN sync_leases USING (user_key) CROSS JOIN users USING (user_key)
    WHERE until > ${Date.now()}`;
  const renewed = sql`
    SELECT ${columns} FROM sync_leases CROSS JOIN memberships USING (user_key)
    CROSS JOIN users USING (user_key)
    WHERE serial > ${since?.serial} AND room_key = ${keyOfRoom(roomId)}`;
  // Every commit runs this, so the mark comes as the first row and saves a statement.
  return sql`SELECT NULL AS userId, NULL AS userKey, ${LATEST_SERIAL} AS until, NULL AS membership,
               position FROM stream
             UNION ALL ${moved} ${since ? sql`UNION ALL ${renewed}` : sql``}`
    .all<Leaseholder>()
    .map(([first, ...holders]) => ({
      mark: { serial: first?.until ?? 0, position: first?.position ?? 0 },
      holders,
    }));
}

/** A room's joined local users, and when each one's lease ends: 0 if they have never synced. */
export const listMembersLeases = (roomId: RoomId): Query<(LocalUser & { until: number })[]> =>
  sql`SELECT user_id AS userId, user_key AS userKey, coalesce(until, 0) AS until
      FROM memberships CROSS JOIN users USING (user_key) LEFT JOIN sync_leases USING (user_key)
      WHERE room_key = ${keyOfRoom(roomId)} AND membership = 'join'`.all();
