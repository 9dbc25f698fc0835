import { PEEKING_LIMITS } from "../../platform/limits/peeking.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { listJoinedGuests } from "../../store/guests.ts";
import { changeMembership } from "../rooms/membership.ts";
import type { Server } from "../server.ts";
import { admitsGuests } from "./access.ts";

/** A job's step. The guests leave in their own names, since nobody here need have power to kick. */
export async function removeGuests(
  server: Server,
  { roomId }: { roomId: RoomId },
): Promise<Record<string, never> | undefined> {
  const [admitted, guests] = await server.db.batch([
    admitsGuests(roomId),
    listJoinedGuests(roomId, PEEKING_LIMITS.guestsRemovedPerStep),
  ]);
  if (admitted || guests.length === 0) return undefined;
  const leave = (guest: UserId): Promise<unknown> =>
    changeMembership(server, {
      roomId,
      action: "leave",
      sender: guest,
      target: guest,
      content: { reason: "This room no longer admits guests" },
      unmetered: true,
    });
  await Promise.all(guests.map(leave));
  return {};
}
