// Computes `device_lists.changed` and `left`. A user follows the devices of everybody for whom
// their clients encrypt: those who are joined or invited to a room that the user is joined to.
import { SYNC_LIMITS } from "../../platform/limits/sync.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { type Query, type Sql, sql } from "../database/sql.ts";
import { FOREVER, HEAD } from "../database/stream.ts";
import { encryptedSince } from "../room/partial-state.ts";
import { inForce } from "../room/room-state.ts";
import { ifTooMuch, shorterOf, TooMuch } from "../timeline/bounded-reads.ts";
import { changedRoomKeys, shorterRoomList } from "./sync-rooms.ts";

/** https://spec.matrix.org/v1.19/client-server-api/#e2e-extensions-to-sync */
export type DeviceLists = { changed: UserId[]; left: UserId[] };

interface Viewer {
  userId: UserId;
  userKey: number;
}

/** The stream positions after `after`, up to `upTo` or else up to the head. */
interface Span {
  after: number;
  upTo?: number;
}

const PRESENT = sql`('join', 'invite')`;
/** The most changes that one call examines. Each costs about twenty rows. */
const NEWS_PER_CALL = 1024;
/** The rooms that may be examined, on average, to tell whether the viewer follows a user. */
const ROOMS_PER_USER = 4;

const endOf = ({ upTo }: Span): Sql => (upTo === undefined ? HEAD : sql`${upTo}`);

const membershipAt = (roomKey: Sql, userId: Sql, at: Sql): Sql => sql`(
  SELECT s.membership FROM room_state AS s
  WHERE ${inForce({ roomKey, type: sql`'m.room.member'`, stateKey: userId, at })})`;

/** Whether a user's latest change of keys came after a position. */
const keysChanged = (userId: Sql, after: number | Sql): Sql => sql`coalesce((
  SELECT position > ${after} FROM device_list_changes
  WHERE user_id = ${userId} AND kind != 'user-signature' ORDER BY stream_id DESC LIMIT 1), 0)`;

/** Selects the users whose master keys the viewer has signed since a position. */
const signedBy = (viewer: Sql, after: number): Sql => sql`
  SELECT subject AS user_id FROM device_list_changes
  WHERE user_id = ${viewer} AND kind = 'user-signature' AND +position > ${after}`;

/**
 * Selects the state changes of the `changed` rooms in a span, each with the membership before it. A
 * member whom state resolution removed, with no event in their place, counts as having left.
 */
const moves = (after: number, end: Sql): Sql => sql`
  SELECT m.room_key, m.state_key AS user_id, m.since, m.membership,
    coalesce(${membershipAt(sql`m.room_key`, sql`m.state_key`, sql`m.since - 1`)}, 'leave') AS was
  FROM changed CROSS JOIN room_state AS m INDEXED BY room_state_changes
    ON m.room_key = changed.room_key AND m.since > ${after} AND m.since <= ${end}
  UNION ALL
  SELECT m.room_key, m.state_key, m.until, 'leave', m.membership
  FROM changed CROSS JOIN room_state AS m INDEXED BY room_state_in_force
    ON m.room_key = changed.room_key AND m.membership IN ${PRESENT}
    AND m.until > ${after} AND m.until <= ${end}
  WHERE ${membershipAt(sql`m.room_key`, sql`m.state_key`, sql`m.until`)} IS NULL`;

/**
 * If the membership `m` began while its room had partial state, its user was not told of the omitted
 * members. They are told of all the others once the room is whole and encrypted. This is that position, or NULL.
 */
const allToldAt = (room: Sql): Sql => sql`iif(${room}.whole_at > m.joined_since,
  max(${room}.whole_at, ${encryptedSince(sql`${room}.room_key`)}), NULL)`;

/**
 * Finds whose keys the viewer should fetch again, and whom they no longer follow. It starts from
 * what changed in the span, and fails with `TooMuch` if there are more than `most` changes.
 */
export function readDeviceListNews(
  { userId, userKey }: Viewer,
  span: Span,
  most: number,
): Query<DeviceLists> {
  const { after } = span;
  const [viewer, end] = [sql`${userId}`, endOf(span)];
  const changes = (from: Sql): Sql => sql`
    device_list_changes INDEXED BY device_list_changes_by_position
    WHERE position > ${from} AND position <= ${end}`;
  const peers = (key: Sql): Sql => sql`
    memberships AS mine LEFT JOIN room_state AS peer INDEXED BY room_state_in_force
      ON mine.membership = 'join' AND peer.room_key = mine.room_key
      AND peer.membership IN ${PRESENT} AND peer.until = ${FOREVER}
    WHERE mine.user_key = ${key}`;
  const start = shorterOf(
    {
      server: sql`SELECT 1 FROM ${changes(sql`${after}`)}`,
      user: sql`SELECT 1 FROM ${peers(sql`${userKey}`)}`,
    },
    most,
  );
  const onSide = (side: Sql, value: Sql): Sql =>
    sql`(SELECT ${value} FROM start WHERE side = ${side})`;
  const forUser = (value: Sql): Sql => onSide(sql`'user'`, value);

  const othersMoving = sql`
    SELECT user_id, membership IN ${PRESENT}, 1, 0 FROM moves
    WHERE membership != was AND (membership IN ${PRESENT} OR was IN ${PRESENT})
      AND ${membershipAt(sql`moves.room_key`, viewer, sql`moves.since`)} = 'join'`;
  // A peer who joined after the viewer's change gets a NULL `user_id`, but counts towards the
  // bound.
  const viewerMoving = sql`
    SELECT iif(peer.since <= moves.since, peer.state_key, NULL), moves.membership = 'join', 1, 0
    FROM moves CROSS JOIN room_state AS peer INDEXED BY room_state_in_force
    WHERE moves.user_id = ${viewer} AND (moves.membership = 'join') != (was = 'join')
      AND peer.room_key = moves.room_key AND peer.membership IN ${PRESENT}
      AND peer.until >= moves.since`;
  // In a room that has become whole, the keys of omitted members may have changed before the span.
  const omitted = sql`
    SELECT peer.state_key, 1, 0, 0
    FROM completed CROSS JOIN room_state AS peer INDEXED BY room_state_in_force
      ON peer.room_key = iif(all_told_at > ${after} AND all_told_at <= ${end}, completed.room_key, NULL)
      AND peer.membership IN ${PRESENT} AND peer.until > ${end} AND peer.state_key != ${viewer}
    UNION ALL
    SELECT iif(kind = 'remote', user_id, NULL), 1, 0, 0
    FROM ${changes(sql`(SELECT min(joined_since) FROM completed WHERE whole_at > ${after})`)}`;
  const keysOnServer = sql`
    SELECT iif(kind = 'user-signature', subject, user_id), 1, 0, kind = 'user-signature'
    FROM ${changes(onSide(sql`'server'`, sql`${after}`))}
      AND (kind != 'user-signature' OR user_id = ${viewer})`;
  const keysOfPeers = sql`
    SELECT user_id, 1, 0, 0 FROM (
      SELECT peer.state_key AS user_id FROM ${peers(forUser(sql`${userKey}`))}
      UNION SELECT ${forUser(viewer)}) AS followed
    WHERE ${keysChanged(sql`followed.user_id`, after)}`;
  return sql`
    WITH start AS MATERIALIZED ${start},
      changed AS MATERIALIZED (
        SELECT room_key, whole_at FROM ${changedRoomKeys(userKey, after)} CROSS JOIN rooms USING (room_key)
        WHERE state_position > ${after} AND ${after} < (
          SELECT joined_until FROM memberships WHERE user_key = ${userKey} AND room_key = rooms.room_key)),
      completed AS MATERIALIZED (
        SELECT changed.room_key, whole_at, m.joined_since, ${allToldAt(sql`changed`)} AS all_told_at
        FROM changed CROSS JOIN memberships AS m
          ON m.user_key = ${userKey} AND m.room_key = changed.room_key
        WHERE whole_at > 0 AND whole_at > m.joined_since),
      moves AS MATERIALIZED (${moves(after, end)} LIMIT ${most + 1}),
      news (user_id, stale, moved, signed) AS MATERIALIZED (
        ${othersMoving} UNION ALL SELECT * FROM (${viewerMoving} UNION ALL ${omitted})
        UNION ALL ${keysOnServer} UNION ALL ${keysOfPeers}
        UNION ALL SELECT user_id, 1, 0, 1 FROM (${signedBy(forUser(viewer), after)})
        LIMIT ${most + 1}),
      places AS MATERIALIZED (
        SELECT user_id, theirs.since <= ${end}
          AND ${membershipAt(sql`theirs.room_key`, viewer, end)} = 'join' AS shared
        FROM (SELECT DISTINCT user_id FROM news WHERE user_id != ${viewer})
        CROSS JOIN room_state AS theirs INDEXED BY room_state_by_member
          ON theirs.state_key = user_id AND theirs.membership IS NOT NULL
          AND theirs.membership IN ${PRESENT} AND theirs.until > ${end}
        LIMIT ${ROOMS_PER_USER * most + 1}),
      verdicts AS MATERIALIZED (
        SELECT user_id, max(stale) AS stale, max(moved) AS moved, max(signed) AS signed,
          user_id = ${viewer} OR user_id IN (SELECT user_id FROM places WHERE shared) AS followed
        FROM news WHERE user_id IS NOT NULL GROUP BY user_id)
    SELECT user_id AS userId, moved AND NOT followed AS gone FROM verdicts
    WHERE signed OR iif(followed, stale, moved)
    UNION ALL
    SELECT NULL, NULL FROM start WHERE side IS NULL OR (SELECT side FROM ${shorterRoomList(userKey, after)}) IS NULL
      OR max((SELECT count(*) FROM moves), (SELECT count(*) FROM news)) > ${most}
      OR (SELECT count(*) FROM places) > ${ROOMS_PER_USER * most}`
    .all<{ userId: UserId; gone: number | null }>()
    .map((rows) => {
      if (rows.some(({ gone }) => gone === null)) throw new TooMuch();
      return {
        changed: rows.filter(({ gone }) => !gone).map((row) => row.userId),
        left: rows.filter(({ gone }) => gone).map((row) => row.userId),
      };
    });
}

/** One version of a member's state in one of the viewer's rooms. */
interface Peer {
  roomKey: number;
  userId: UserId;
  since: number;
  /** NULL unless the viewer may have followed the member through this room during the span. */
  status: "gone" | "stale" | "current" | null;
}

/**
 * Lists the next members of the viewer's rooms, in an order that changes to the rooms cannot
 * disturb.
 */
function listPeers({ userId, userKey }: Viewer, span: Span, last: Peer | undefined): Query<Peer[]> {
  const [{ after }, end] = [span, endOf(span)];
  const { roomKey = 0, userId: lastId = "", since = 0 } = last ?? {};
  return sql`
    SELECT m.room_key AS roomKey, peer.state_key AS userId, peer.since, CASE
      WHEN peer.membership NOT IN ${PRESENT} OR peer.until <= ${after}
        OR peer.since > min(${end}, m.joined_until) THEN NULL
      WHEN peer.until <= ${end}
        OR ${membershipAt(sql`m.room_key`, sql`${userId}`, end)} IS NOT 'join' THEN 'gone'
      WHEN max(peer.since, m.joined_since) > ${after}
        OR ${allToldAt(sql`r`)} > ${after} AND peer.state_key != ${userId}
        OR ${keysChanged(sql`peer.state_key`, sql`iif(r.whole_at > ${after}, m.joined_since, ${after})`)} THEN 'stale'
      ELSE 'current' END AS status
    FROM memberships AS m CROSS JOIN rooms AS r ON r.room_key = m.room_key
    CROSS JOIN room_state AS peer
      ON peer.room_key = m.room_key AND peer.type = 'm.room.member' AND (peer.state_key, peer.since)
        > (iif(m.room_key = ${roomKey}, ${lastId}, ''), ${since})
    WHERE m.user_key = ${userKey} AND m.room_key >= ${roomKey} AND m.joined_until > ${after}
    ORDER BY m.room_key, peer.state_key, peer.since LIMIT ${SYNC_LIMITS.perStatement.rows}`.all();
}

/**
 * Finds the changes by scanning every member of the viewer's rooms. A member who only changed their
 * profile counts as changed.
 */
async function readFromPeers(db: Database, viewer: Viewer, span: Span): Promise<DeviceLists> {
  const own = sql`${viewer.userId}`;
  const others = await db.run(
    sql`${signedBy(own, span.after)} UNION SELECT ${own} WHERE ${keysChanged(own, span.after)}`.all<{
      user_id: UserId;
    }>(),
  );
  const changed = new Set(others.map((row) => row.user_id));
  const followed = new Set([viewer.userId]);
  const gone = new Set<UserId>();
  let last: Peer | undefined;
  do {
    const peers = await db.run(listPeers(viewer, span, last));
    for (const { userId, status } of peers) {
      if (status === "stale") changed.add(userId);
      if (status !== null) (status === "gone" ? gone : followed).add(userId);
    }
    last = peers[SYNC_LIMITS.perStatement.rows - 1];
  } while (last);
  const left = gone.difference(followed);
  return { changed: [...changed.difference(left)], left: [...left] };
}

/** Finds what `readDeviceListNews` does, in as many calls as needed. */
export const readAllDeviceListNews = async (
  db: Database,
  viewer: Viewer,
  span: Span,
): Promise<DeviceLists> =>
  (await db.run(readDeviceListNews(viewer, span, NEWS_PER_CALL)).catch(ifTooMuch)) ??
  readFromPeers(db, viewer, span);
