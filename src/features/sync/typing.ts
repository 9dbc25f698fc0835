import type { RoomTyping } from "../../core/notifier/typing-lists.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import type { FirstRead } from "./section.ts";

type TypingEvent = { type: "m.typing"; content: JsonObject };

/** The `m.typing` events for those rooms in which a sync found the user to be joined. */
export function typingEvents(
  typing: readonly RoomTyping[],
  { plans, ignored }: FirstRead,
): Map<RoomId, TypingEvent> {
  const byRoom = new Map(typing.map((room) => [room.roomId, room]));
  const rooms = new Map<RoomId, TypingEvent>();
  for (const { room, section, window } of plans) {
    const news = byRoom.get(room.roomId);
    // A list from before the user rejoined is stale: they were not there to be told when it ended.
    if (!news || section !== "join" || news.membersAt < room.joinedSince) continue;
    const userIds = news.userIds.filter((userId) => !ignored.has(userId));
    const roomIsNew = window?.after === 0;
    if (roomIsNew && userIds.length === 0) continue;
    rooms.set(room.roomId, { type: "m.typing", content: { user_ids: userIds } });
  }
  return rooms;
}
