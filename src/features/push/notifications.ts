// https://spec.matrix.org/v1.19/client-server-api/#listing-notifications
import type { Server } from "../../core/server/server.ts";
import { parseSynapseNotificationsToken } from "../../core/timeline/synapse-tokens.ts";
import {
  formatHistoryToken,
  justBefore,
  parseHistoryToken,
  streamPositionAt,
} from "../../core/timeline/tokens.ts";
import { isVisible, see, type SeenEvent, toClientEvent } from "../../core/timeline/visibility.ts";
import { type JsonObject, parseJson } from "../../protocol/json.ts";
import { FOREVER } from "../../store/database/stream.ts";
import { findNotifications, viewNotifications } from "../../store/push/notification-pages.ts";
import type { Viewer } from "../../store/timeline/event-views.ts";

/** A user may see their own invite even if the room's history visibility would hide it. */
const isOwnInvite = ({ pdu, viewer }: SeenEvent): boolean =>
  pdu.type === "m.room.member" && pdu.state_key === viewer && pdu.content.membership === "invite";

/** A page of a user's notifications, newest first. */
export async function listNotifications(
  { db, epoch }: Server,
  viewer: Viewer,
  { from, limit, onlyHighlights }: { from?: string; limit: number; onlyHighlights: boolean },
): Promise<JsonObject> {
  const upTo = from
    ? (parseSynapseNotificationsToken(from) ?? streamPositionAt(parseHistoryToken(from)))
    : FOREVER;
  // Reading one more than the limit shows whether there is another page.
  const found = await findNotifications(db, viewer.userKey, {
    upTo,
    limit: limit + 1,
    only: onlyHighlights ? "highlights" : undefined,
  });
  const { taken, hasMore } = await db.run(viewNotifications(viewer, found, limit));
  const last = hasMore ? taken.at(-1) : undefined;
  return {
    notifications: taken
      .map((view) => see(view, viewer.userId))
      .filter((seen) => isVisible(seen) || isOwnInvite(seen))
      .map((seen) => ({
        room_id: seen.view.roomId,
        event: { ...toClientEvent(seen), room_id: undefined },
        actions: parseJson(seen.view.actions),
        read: seen.view.read === 1,
        ts: seen.pdu.origin_server_ts,
      })),
    next_token: last && formatHistoryToken(epoch, justBefore(last)),
  };
}
