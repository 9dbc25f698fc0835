import type { EventReference } from "../../protocol/events.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { changeAt } from "../database/headroom.ts";
import { type Query, type Sql, sql, together } from "../database/sql.ts";
import { HEAD } from "../database/stream.ts";
import { type Slot, slot } from "./commit.ts";
import { localJoined } from "./room-servers.ts";

/** The most `prev_events` that an event may have. Our next event must be able to cite them all. */
export const MOST_EXTREMITIES = 20;

export interface Extremity {
  id: EventId;
  depth: number;
  /** How a later event cites it, where that is more than its ID. */
  reference?: EventReference;
}

/** What the next commit to a room builds on. */
export interface RoomHead {
  version: string;
  revision: string;
  extremities: readonly Extremity[];
  statePosition: number;
  joinedCount: number;
  localJoined: number;
  /** Whether any of the room's history has moved. Every move renews the revision. */
  hasSegments: boolean;
  /** While the state lacks members, the position at which it was adopted. */
  partialSince: number | null;
  /** The states before this position may lack members for good. */
  partialBefore: number;
}

export const findRoomHead = (roomId: RoomId): Query<RoomHead | undefined> =>
  sql`SELECT version, revision, extremities, state_position AS statePosition,
        partial_since AS partialSince, partial_before AS partialBefore,
        joined_count AS joinedCount, ${localJoined(sql`rooms.room_key`)} AS localJoined,
        EXISTS (SELECT 1 FROM segments WHERE room_key = rooms.room_key) AS hasSegments
      FROM rooms WHERE room_id = ${roomId}`
    .first<
      Omit<RoomHead, "extremities" | "hasSegments"> & { extremities: string; hasSegments: number }
    >()
    .map(
      (row) =>
        row && {
          ...row,
          extremities: JSON.parse(row.extremities) as Extremity[],
          hasSegments: row.hasSegments === 1,
        },
    );

/** Holds if the room is at this revision or, with none given, does not exist. */
export const isAtRevision = (roomId: RoomId, revision: string | undefined): Sql =>
  sql`(SELECT revision FROM rooms WHERE room_id = ${roomId}) IS ${revision}`;

/** Makes a room's row. One that an invite made may have had the wrong version. */
export const putRoom = (roomId: RoomId, version: string): Query<unknown> =>
  sql`INSERT INTO rooms (room_id, version, revision, extremities, has_auth_edges)
      VALUES (${roomId}, ${version}, '', '[]', 1)
      ON CONFLICT DO UPDATE SET version = excluded.version`.changes();

export interface RoomAdvance {
  revision: string;
  extremities: readonly Extremity[];
  position: Slot;
  statePosition: Slot;
  joinedChange: number;
  invitedChange: number;
}

/** The types that count towards a room's `bump_stamp` in sliding sync (MSC4186). */
export const BUMPS = sql`e.type IN ('m.room.create', 'm.room.message', 'm.room.encrypted', 'm.sticker',
  'm.call.invite', 'm.poll.start', 'm.beacon_info', 'org.matrix.msc3381.poll.start',
  'org.matrix.msc3672.beacon_info')`;

const latestNewEvent = (condition: Sql): Sql => sql`(
  SELECT e.position FROM events AS e
  WHERE e.room_key = rooms.room_key AND e.position > ${HEAD} AND ${condition}
  ORDER BY e.position DESC LIMIT 1)`;

/** Follows the commit's events in its batch. */
export const advanceRoom = (roomId: RoomId, advance: RoomAdvance): Query<unknown> =>
  sql`UPDATE rooms SET
        revision = ${advance.revision},
        extremities = ${JSON.stringify(advance.extremities)},
        ${changeAt(slot(sql`${advance.position}`))},
        state_position = ${slot(sql`${advance.statePosition}`)},
        event_position = coalesce(${latestNewEvent(sql`TRUE`)}, event_position),
        bump_position = coalesce(${latestNewEvent(BUMPS)}, bump_position),
        joined_count = joined_count + ${advance.joinedChange},
        invited_count = invited_count + ${advance.invitedChange}
      WHERE room_id = ${roomId}`.changes();

/**
 * The headroom that a receipt gives its room. Every sync that scans the server's changed rooms looks
 * at those with headroom too, so this is also the most rooms that it may look at in vain.
 */
const RECEIPTS_HEADROOM = 128;

/** Does what `advanceRoom` does, for a commit of only receipts. One of the two statements applies. */
export function advanceRoomForReceipts(
  roomId: RoomId,
  { revision, extremities, position }: RoomAdvance,
): Query<unknown> {
  const at = slot(sql`${position}`);
  const advance = (change: Sql, condition: Sql): Query<unknown> =>
    sql`UPDATE rooms SET revision = ${revision}, extremities = ${JSON.stringify(extremities)}, ${change}
        WHERE room_id = ${roomId} AND ${condition}`.changes();
  return together([
    advance(sql`headroom = position - ${at}`, sql`position >= ${at}`),
    advance(
      sql`position = ${at} + ${RECEIPTS_HEADROOM}, headroom = ${RECEIPTS_HEADROOM}`,
      sql`position < ${at}`,
    ),
  ]);
}

/** Makes every commit that is still on its way fail, and returns the room's final position. */
export const fenceRoom = (roomId: RoomId, revision: string): Query<number | undefined> =>
  sql`UPDATE rooms SET revision = ${revision} WHERE room_id = ${roomId} RETURNING changed_at AS position`
    .first<{ position: number }>()
    .map((row) => row?.position);

export const findPublished = (roomId: RoomId): Query<boolean | undefined> =>
  sql`SELECT published FROM rooms WHERE room_id = ${roomId}`
    .first<{ published: number }>()
    .map((row) => row && row.published === 1);

export const setPublished = (roomId: RoomId, published: boolean): Query<unknown> =>
  sql`UPDATE rooms SET published = ${published} WHERE room_id = ${roomId}`.changes();

export const findRoomKey = (roomId: RoomId): Query<number | undefined> =>
  sql`SELECT room_key FROM rooms WHERE room_id = ${roomId}`
    .first<{ room_key: number }>()
    .map((row) => row?.room_key);
