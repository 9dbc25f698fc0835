// A bridged room may hold thousands of a bridge's users, who hear everything through transactions.
// Calling each one's sync object for each message would cost more than all the rest of a send.
import { BoundedMap } from "../../platform/bounded-map.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { known, type Query } from "../../store/sql.ts";
import { addSyncingPuppet, listSyncingPuppets } from "../../store/syncing-puppets.ts";
import type { Server } from "../server.ts";
import { isReserved } from "./namespaces.ts";

/** The epoch in which this isolate last recorded each user. */
const recorded = new BoundedMap<UserId, string>(5000);

/** Comes before a sync's first read. */
export async function noteSync(server: Server, userId: UserId): Promise<void> {
  if (!isReserved(server, userId) || recorded.get(userId) === server.epoch) return;
  await server.db.run(addSyncingPuppet(userId));
  recorded.set(userId, server.epoch);
}

/** A filter for the members of a room, which keeps those who might have a sync waiting. */
export const readWakeFilter = (
  server: Server,
  roomId: RoomId,
): Query<(member: { userId: UserId }) => boolean> =>
  (server.bridges.length > 0 ? listSyncingPuppets(roomId) : known(new Set<UserId>())).map(
    (syncing) =>
      ({ userId }) =>
        syncing.has(userId) || !isReserved(server, userId),
  );
