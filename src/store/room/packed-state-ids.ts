import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { pagesOf } from "../database/in-pages.ts";
import { type Query, sql, together } from "../database/sql.ts";
import { keyOfRoom } from "./commit.ts";
import { readStateBetween } from "./room-state.ts";
import { findRoomHead } from "./rooms.ts";

/** An ID has at most 255 bytes, so a row stays well within D1's limit. */
const IDS_PER_ROW = 3000;
const ROWS_PER_CALL = 10;
/** The copy is written afresh once it takes this many rows of room_state to bring it up to date. */
const REPACK_AFTER = 100;

interface StateIds {
  position: number;
  ids: Set<EventId>;
}

interface Part {
  position: number;
  json: string;
  /** The number of the copy's last part. */
  last: number;
}

const listParts = (roomId: RoomId, from: number): Query<Part[]> =>
  sql`SELECT position, event_ids AS json,
        (SELECT max(part) FROM packed_state_ids WHERE room_key = ${keyOfRoom(roomId)}) AS last
      FROM packed_state_ids WHERE room_key = ${keyOfRoom(roomId)} AND part >= ${from}
      ORDER BY part LIMIT ${ROWS_PER_CALL}`.all();

/** Reads the rest of a copy. One that is replaced meanwhile counts as none. */
async function readPacked(db: Database, roomId: RoomId, first: Part[]): Promise<StateIds> {
  const { position = 0, last = -1 } = first[0] ?? {};
  const ids = new Set<EventId>();
  for (let from = 0; from <= last; from += ROWS_PER_CALL) {
    const parts = from === 0 ? first : await db.run(listParts(roomId, from));
    if (parts[0]?.position !== position) return { position: 0, ids: new Set() };
    for (const { json } of parts) for (const id of JSON.parse(json) as EventId[]) ids.add(id);
  }
  return { position, ids };
}

/** Does nothing if the room has been purged meanwhile, which takes its state back to position 0. */
function putPacked(roomId: RoomId, { position, ids }: StateIds): Query<unknown> {
  const room = sql`SELECT room_key FROM rooms WHERE room_id = ${roomId} AND state_position >= ${position}`;
  return together([
    sql`DELETE FROM packed_state_ids WHERE room_key = (${room})`.changes(),
    ...pagesOf([...ids], IDS_PER_ROW).map((page, part) =>
      sql`INSERT INTO packed_state_ids (room_key, part, position, event_ids)
          SELECT room_key, ${part}, ${position}, ${JSON.stringify(page)} FROM (${room})`.changes(),
    ),
  ]);
}

/** The IDs of a room's current state, from the packed copy and the changes since it was made. */
export async function listCurrentStateIds(
  db: Database,
  roomId: RoomId,
): Promise<StateIds & { isPartial: boolean }> {
  const [first, head] = await db.batch([listParts(roomId, 0), findRoomHead(roomId)]);
  const packed = await readPacked(db, roomId, first);
  const { ids } = packed;
  const position = head?.statePosition ?? 0;
  const holding = new Set<EventId>();
  let changes = 0;
  for await (const page of readStateBetween(db, roomId, {
    after: packed.position,
    upTo: position,
  })) {
    changes += page.length;
    for (const { id, until } of page) {
      if (until > position) holding.add(id);
      else ids.delete(id);
    }
  }
  // An event may have left the state and come back, so the additions come last.
  const current = ids.size === 0 ? holding : ids;
  if (current === ids) for (const id of holding) ids.add(id);
  // Members will yet be back-dated into a partial state, behind the position of any copy.
  const isPartial = head !== undefined && head.partialSince !== null;
  if (changes >= REPACK_AFTER && !isPartial)
    await db.run(putPacked(roomId, { position, ids: current }));
  return { position, ids: current, isPartial };
}
