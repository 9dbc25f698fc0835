// https://spec.matrix.org/v1.19/server-server-api/#device-management
import { waitUntil } from "cloudflare:workers";
import { fanOut } from "../../core/notifier/fan-out.ts";
import { sendEdus } from "../../core/outbox/send-edus.ts";
import type { Server } from "../../core/server/server.ts";
import { EDU_LIMITS } from "../../platform/limits/federation.ts";
import { logFailure } from "../../platform/log.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { findPresence } from "../../store/ephemeral/presence.ts";
import { hasPartialState } from "../../store/room/partial-state.ts";
import { listNewlySharedServers } from "../../store/room/shared-servers.ts";
import { latestDeviceListEdus } from "../e2ee/device-list-edus.ts";
import { isEmptyList } from "../e2ee/receive-device-lists.ts";
import { presenceEdu } from "../ephemeral/presence-edus.ts";

/**
 * After a join, sends the user's latest device-list update and presence to the servers that newly
 * share a room with them. This runs after the reply and may be lost, which is harmless: the join
 * itself makes those servers' clients query the user's keys.
 */
export function introduceUser(server: Server, userId: UserId, roomId: RoomId): void {
  waitUntil(
    introduce(server, userId, roomId).catch((error: unknown) =>
      logFailure("introducing a user failed", error, { userId, roomId }),
    ),
  );
}

async function introduce(server: Server, userId: UserId, roomId: RoomId): Promise<void> {
  const [destinations, presence, isPartial] = await server.db.batch([
    listNewlySharedServers(userId, roomId, EDU_LIMITS.serversPerEdu),
    findPresence(userId),
    hasPartialState(roomId),
  ]);
  if (destinations.length === 0) return;
  // With partial state the servers are only the resident's word, and may be very many. They are not
  // sent the update of a user who has never had a device change or a key, since it says nothing.
  const edus = (await latestDeviceListEdus(server, userId)).filter(
    ({ content }) => !(isPartial && isEmptyList(content)),
  );
  if (presence && server.settings.PRESENCE === "federated") edus.push(presenceEdu(presence));
  // The EDUs get no queue key, so that they cannot replace a newer update that was queued
  // meanwhile.
  const repeats = edus.map(({ type, content }) => ({
    type,
    content,
    expiresInMs: EDU_LIMITS.remotePresenceMs,
  }));
  if (repeats.length > 0)
    await fanOut(destinations, (destination) => sendEdus(server, destination, repeats));
}
