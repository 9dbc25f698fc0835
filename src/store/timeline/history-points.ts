import type { RoomId } from "../../protocol/identifiers.ts";
import { each, type Query, sql, together } from "../database/sql.ts";
import { keyOfRoom } from "../room/commit.ts";
import type { MovedEvent } from "../segments/format.ts";
import { ignoreUnreadable, readLocated } from "../segments/read.ts";
import { locateKeys } from "../segments/segments.ts";
import type { HistoryPoint } from "./timelines.ts";

type Placed = Pick<MovedEvent, "event_key" | "position" | "backfill_offset">;

/** Where those of these events that are in a room's timeline lie, by key, whether or not they have moved. */
export const findHistoryPoints = (
  roomId: RoomId,
  keys: readonly number[],
): Query<Map<number, HistoryPoint>> =>
  together([
    sql`SELECT event_key, position, backfill_offset FROM ${each(keys)}
        CROSS JOIN events ON event_key = value WHERE room_key = ${keyOfRoom(roomId)}`.all<Placed>(),
    locateKeys(keys, keyOfRoom(roomId)),
  ]).andThen(async ([rows, located], db) => {
    const moved = (await readLocated(db.bucket, located).catch(ignoreUnreadable)) ?? [];
    return new Map(
      [...moved.map(({ event }) => event), ...rows].flatMap(
        ({ event_key, position, backfill_offset }) =>
          position === null ? [] : [[event_key, { position, offset: backfill_offset ?? 0 }]],
      ),
    );
  });
