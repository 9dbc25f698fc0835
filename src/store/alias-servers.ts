import { TRUST_LIMITS } from "../platform/limits-trust.ts";
import type { RoomId } from "../protocol/identifiers.ts";
import { keyOfRoom } from "./commit.ts";
import { type Query, sql } from "./sql.ts";
import { FOREVER } from "./stream.ts";

/** Enough members to find servers to join through, without reading all of a large room. */
const SAMPLE = 1000;

/** Some servers that are in a room, those with the most members first. */
export const sampleJoinedServers = (roomId: RoomId): Query<string[]> =>
  sql`SELECT substr(state_key, instr(state_key, ':') + 1) AS name
      FROM (SELECT state_key FROM room_state
        WHERE room_key = ${keyOfRoom(roomId)} AND type = 'm.room.member'
          AND until = ${FOREVER} AND membership = 'join' LIMIT ${SAMPLE})
      GROUP BY name ORDER BY count(*) DESC LIMIT ${TRUST_LIMITS.serversPerAlias}`
    .all<{ name: string }>()
    .map((rows) => rows.map(({ name }) => name));
