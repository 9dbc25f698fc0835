import { randomToken } from "../../../src/platform/random.ts";
import type { Pdu } from "../../../src/protocol/events.ts";
import { findRoomRules, type RoomRules } from "../../../src/protocol/room-versions.ts";
import { parsePdu } from "../../../src/store/room/events.ts";
import type { Converter } from "../frame/converter.ts";
import type { Draft } from "../frame/draft.ts";

export interface Room {
  key: number;
  id: string;
  rules: RoomRules;
}

/** The reason for leaving out anything that belongs to a room which was not imported. */
export const NO_ROOM = "their room is not known or stays behind";

type RoomRow = Omit<Room, "rules"> & { version: string };

const ROOMS = "SELECT room_key AS key, room_id AS id, version FROM rooms";

const toRoom = ({ key, id, version }: RoomRow): Room => ({
  key,
  id,
  rules: findRoomRules(version) as RoomRules,
});

export function findRoom(draft: Draft, roomId: string): Room | undefined {
  const row = draft.get<RoomRow>(`${ROOMS} WHERE room_id = ?`, roomId);
  return row && toRoom(row);
}

export const listRooms = (draft: Draft): Room[] => draft.all<RoomRow>(ROOMS).map(toRoom);

export const readPdu = (draft: Draft, key: number): Pdu =>
  parsePdu(
    draft.get<{ json: string }>("SELECT json FROM event_json WHERE event_key = ?", key)?.json ?? "",
  );

/** Says that something in a room changed at a stream position, so that syncs look there. */
export const touchRoom = (draft: Draft, roomKey: number, position: number): unknown =>
  draft.run("UPDATE rooms SET position = max(position, ?) WHERE room_key = ?", position, roomKey);

interface Row {
  room_id: string;
  room_version: string | null;
  is_public: number | null;
}

export const rooms: Converter = {
  name: "Rooms",
  async convert({ source, draft, report }) {
    const partial = await source.all<Row>("SELECT room_id FROM partial_state_rooms LIMIT 3");
    if (partial.length > 0) {
      throw new Error(
        `Synapse has not finished joining ${partial.map((row) => row.room_id).join(", ")}, and lacks some of the members. Run Synapse until its table partial_state_rooms is empty, or delete the rooms that stay there with its admin API`,
      );
    }
    const all = "SELECT room_id, room_version, is_public FROM rooms";
    for await (const { room_id, room_version: version, is_public } of source.rows<Row>(all)) {
      if (version === null || !findRoomRules(version)) {
        report.leaveOut("rooms", "their room version is not one of the specification's", room_id);
        continue;
      }
      draft.insert("rooms", {
        room_id,
        version,
        revision: randomToken(9),
        extremities: "[]",
        published: is_public === 1,
        has_auth_edges: true,
      });
    }
  },
  counts: [
    { subject: "rooms", source: "SELECT count(*) FROM rooms", draft: "SELECT count(*) FROM rooms" },
  ],
};
