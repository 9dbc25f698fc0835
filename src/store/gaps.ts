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
  /** The depth of the event after the gap. Shallower events do not belong in any later gap. */
  ceiling: number;
}

/** A gap with no frontier is closed. */
export function putGap(
  roomId: RoomId,
  { position, filledTo, frontier, ceiling }: Gap,
): Query<unknown> {
  const place = slot(sql`${position}`);
  return frontier.length === 0
    ? sql`DELETE FROM gaps WHERE room_key = ${keyOfRoom(roomId)} AND position = ${place}`.changes()
    : sql`INSERT OR REPLACE INTO gaps (room_key, position, filled_to, frontier, ceiling)
          VALUES (${keyOfRoom(roomId)}, ${place}, ${filledTo}, ${JSON.stringify(frontier)},
            ${ceiling})`.changes();
}

/** The latest gap that is not after a stream position. */
export const findGap = (roomId: RoomId, upTo = FOREVER): Query<Gap | undefined> =>
  sql`SELECT position, filled_to AS filledTo, frontier, ceiling FROM gaps
      WHERE room_key = ${keyOfRoom(roomId)} AND position <= ${upTo} ORDER BY position DESC LIMIT 1`
    .first<Omit<Gap, "frontier"> & { frontier: string }>()
    .map((row) => row && { ...row, frontier: JSON.parse(row.frontier) as EventId[] });
