import type { RoomId } from "../../protocol/identifiers.ts";
import { sql } from "../../store/database/sql.ts";
import { keyOfRoom } from "../../store/room/commit.ts";
import { locatorsOf } from "../../store/segments/format.ts";
import { ignoreUnreadable, readSegment } from "../../store/segments/read.ts";
import { deleteLocators, retireSegments } from "../../store/segments/retirement.ts";
import { selectSegments } from "../../store/segments/segments.ts";
import type { Server } from "../server/server.ts";

const SEGMENTS_PER_STEP = 6;

/**
 * Drops some of the segments of a room that a purge has emptied, and says whether there may be more.
 * An unreadable segment's locators stay, and mislead nobody, since a match is always confirmed.
 */
export async function dropSegments(server: Server, roomId: RoomId): Promise<boolean> {
  const segments = await server.db.run(
    selectSegments(
      sql`segments AS s WHERE room_key = ${keyOfRoom(roomId)} LIMIT ${SEGMENTS_PER_STEP}`,
    ),
  );
  if (segments.length === 0) return false;
  const locators = await Promise.all(
    segments.map(async (segment) => {
      const events = (await readSegment(server.env.MEDIA, segment).catch(ignoreUnreadable)) ?? [];
      return events.flatMap(locatorsOf).map((locator) => ({ locator, segmentKey: segment.key }));
    }),
  );
  await server.db.batch([deleteLocators(locators.flat()), retireSegments(segments, Date.now())]);
  return true;
}
