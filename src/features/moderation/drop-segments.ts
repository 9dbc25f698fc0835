import type { Server } from "../../core/server/server.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { type Query, sql } from "../../store/database/sql.ts";
import { keyOfRoom } from "../../store/room/commit.ts";
import { ignoreUnreadable, readSegment } from "../../store/segments/read.ts";
import {
  deleteLocators,
  deleteMovedDeltas,
  deleteSegments,
  forgetMovedInSearch,
  locatorsIn,
  retireFolders,
} from "../../store/segments/retirement.ts";
import { guardSegments, selectSegments } from "../../store/segments/segments.ts";
import { findLostMessages } from "../search/lost-messages.ts";

const SEGMENTS_PER_STEP = 6;

/**
 * Drops some of the segments of a room that a purge has emptied, and says whether there may be more.
 * `first` runs in the same batch. An unreadable segment's locators stay, and mislead nobody, since a
 * match is always confirmed.
 */
export async function dropSegments(
  server: Server,
  roomId: RoomId,
  first: Query<unknown>,
): Promise<boolean> {
  const segments = await server.db.run(
    selectSegments(
      sql`segments AS s WHERE room_key = ${keyOfRoom(roomId)} LIMIT ${SEGMENTS_PER_STEP}`,
    ),
  );
  if (segments.length === 0) return false;
  const held = await Promise.all(
    segments.map(async (segment) => {
      const events = await readSegment(server.env.MEDIA, segment).catch(ignoreUnreadable);
      const messageKeys =
        events?.filter(({ type }) => type === "m.room.message").map(({ event_key }) => event_key) ??
        (await findLostMessages(server, segment));
      return { key: segment.key, events: events ?? [], messageKeys };
    }),
  );
  await server.db.batch([
    first,
    guardSegments(segments),
    deleteMovedDeltas(held.flatMap(({ events }) => events)),
    deleteLocators(held.flatMap(({ key, events }) => locatorsIn(key, events))),
    deleteSegments(segments),
    forgetMovedInSearch(held.flatMap(({ messageKeys }) => messageKeys)),
    retireFolders(
      segments.map(({ folder }) => folder),
      Date.now(),
    ),
  ]);
  return true;
}
