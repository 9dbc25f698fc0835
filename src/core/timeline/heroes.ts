import type { UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import type { Query } from "../../store/database/sql.ts";
import {
  type HeroCandidate,
  listHeroCandidates,
  type SyncRoom,
} from "../../store/sync/sync-rooms.ts";

const HEROES_PER_ROOM = 5;

/**
 * Reads each room's heroes, by room key: the users after whom a client names a room with no name.
 */
export const readHeroes = (
  viewer: UserId,
  rooms: readonly Pick<SyncRoom, "roomKey">[],
): Query<Map<number, UserId[]>> =>
  listHeroCandidates(
    rooms.map(({ roomKey }) => roomKey),
    HEROES_PER_ROOM + 1,
  ).map((candidates) => {
    const others = candidates.filter(({ userId }) => userId !== viewer);
    const byRoom = Map.groupBy(others, ({ roomKey }) => roomKey);
    return new Map(byRoom.entries().map(([roomKey, group]) => [roomKey, chooseHeroes(group)]));
  });

function chooseHeroes(candidates: readonly HeroCandidate[]): UserId[] {
  const present = candidates.filter(
    ({ membership }) => membership === "join" || membership === "invite",
  );
  return (present.length > 0 ? present : candidates)
    .toSorted((a, b) => a.since - b.since)
    .slice(0, HEROES_PER_ROOM)
    .map(({ userId }) => userId);
}

/** A partial state has no true counts, so they are first sent when it becomes whole. */
export const summaryOf = (room: SyncRoom, heroes: UserId[]): JsonObject => ({
  "m.heroes": room.namedBy ? undefined : heroes,
  "m.joined_member_count": room.isPartial ? undefined : room.joinedCount,
  "m.invited_member_count": room.isPartial ? undefined : room.invitedCount,
});
