import type { RoomEvent } from "../protocol/events.ts";
import type { EventId, RoomId } from "../protocol/identifiers.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";
import { type Query, sql } from "./sql.ts";
import { FOREVER } from "./stream.ts";

/** History that is missing from just before a stream position. */
export interface Gap {
  position: Slot;
  /** The backfill offset of the oldest event fetched so far. */
  filledTo: number;
  /** The newest of the missing events. */
  frontier: EventId[];
  /** The depth of the event after the gap, and when that event arrived. */
  ceiling: number;
  openedAt: number;
}

/**
 * Whether an event belongs in a gap or before it, and so is neither news nor part of a later gap.
 * Depth alone will not do: a sender chooses it, and one deep event would make all others old.
 */
export const predates = ({ pdu }: RoomEvent, gap: Gap | undefined): boolean =>
  gap !== undefined && pdu.depth < gap.ceiling && pdu.origin_server_ts <= gap.openedAt;

/** A gap with no frontier is closed. */
export function putGap(
  roomId: RoomId,
  { position, filledTo, frontier, ceiling, openedAt }: Gap,
): Query<unknown> {
  const place = slot(sql`${position}`);
  return frontier.length === 0
    ? sql`DELETE FROM gaps WHERE room_key = ${keyOfRoom(roomId)} AND position = ${place}`.changes()
    : sql`INSERT OR REPLACE INTO gaps (room_key, position, filled_to, frontier, ceiling, opened_at)
          VALUES (${keyOfRoom(roomId)}, ${place}, ${filledTo}, ${JSON.stringify(frontier)},
            ${ceiling}, ${openedAt})`.changes();
}

/** The latest gap that is not after a stream position. */
export const findGap = (roomId: RoomId, upTo = FOREVER): Query<Gap | undefined> =>
  sql`SELECT position, filled_to AS filledTo, frontier, ceiling, opened_at AS openedAt FROM gaps
      WHERE room_key = ${keyOfRoom(roomId)} AND position <= ${upTo} ORDER BY position DESC LIMIT 1`
    .first<Omit<Gap, "frontier"> & { frontier: string }>()
    .map((row) => row && { ...row, frontier: JSON.parse(row.frontier) as EventId[] });
