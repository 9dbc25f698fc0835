import type { RoomId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { readIgnoredUsers } from "../../store/account-data.ts";
import { listPublishedAmong } from "../../store/event-stream.ts";
import { viewEventsByKey } from "../../store/event-views.ts";
import { findMembership } from "../../store/memberships.ts";
import { known } from "../../store/sql.ts";
import { readHead } from "../../store/stream.ts";
import { listSyncRooms } from "../../store/sync-rooms.ts";
import type { Requester } from "../accounts/authenticate.ts";
import { requireRoomAccess } from "../rooms/read/access.ts";
import { readMessages } from "../rooms/read/history.ts";
import { see, toClientEvent } from "../rooms/read/seen-events.ts";
import { readStateParts, WHOLE_STATE } from "../rooms/read/state.ts";
import type { Server } from "../server.ts";
import { planRooms } from "../sync/plan.ts";
import { presenceSection } from "../sync/presence.ts";
import type { SyncRequest } from "../sync/request.ts";
import { formatAccountData } from "../sync/response.ts";
import { readRooms } from "../sync/rooms.ts";
import { byRoom, prevBatchOf } from "../sync/timeline.ts";
import { readAccountDataForSync, readRoomAccountData } from "../user-data/account-data.ts";
import { streamToken } from "./long-poll.ts";

/** https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientv3initialsync */
export async function initialSync(
  server: Server,
  viewer: Requester,
  { limit, archived }: { limit: number; archived: boolean },
): Promise<object> {
  const request: SyncRequest = {
    server,
    viewer,
    filter: { room: { include_leave: archived, timeline: { limit } } },
    since: undefined,
    lostTrack: false,
    fullState: false,
    poll: known(undefined),
    stateField: "state_after",
  };
  const { head, rooms, ignored, accountData, followUp } = await server.db.batch({
    head: readHead(),
    rooms: listSyncRooms(viewer.userKey, undefined),
    ignored: readIgnoredUsers(viewer.userKey),
    accountData: readAccountDataForSync(viewer, undefined),
    followUp: presenceSection(request, []),
  });
  const plans = planRooms(request, { rooms, head, ignored }).filter(
    ({ section }) => archived || section !== "leave",
  );
  const invited = plans.filter(({ section }) => section === "invite");
  const [updates, [invites, published, presence]] = await Promise.all([
    readRooms(request, plans, { ignored, ongoing: undefined }),
    server.db.batch([
      viewEventsByKey(viewer, new Set(invited.map(({ room }) => room.memberKey))).map(byRoom),
      listPublishedAmong(plans.map(({ room }) => room.roomKey)),
      followUp({ head, plans, ignored }),
    ]),
  ]);
  const dataByRoom = Map.groupBy(accountData, ({ roomId }) => roomId);
  const dataOf = (roomId: RoomId | undefined): JsonObject[] =>
    formatAccountData(dataByRoom.get(roomId) ?? [], undefined);

  return {
    end: streamToken(server, viewer, head),
    presence: (presence.fields?.presence as JsonObject | undefined)?.events ?? [],
    account_data: dataOf(undefined),
    rooms: updates.map(({ plan: { room, window }, timeline, state }) => {
      const invite = invites.get(room.roomId)?.[0];
      return {
        room_id: room.roomId,
        membership: room.membership,
        visibility: published.has(room.roomKey) ? "public" : "private",
        account_data: dataOf(room.roomId),
        invite: invite && toClientEvent(see(invite, viewer.userId)),
        ...(window && {
          state: state.map(toClientEvent),
          messages: {
            chunk: timeline.events.map(toClientEvent),
            start: prevBatchOf(server.epoch, timeline, window.upTo),
            end: streamToken(server, viewer, window.upTo),
          },
        }),
      };
    }),
  };
}

/** https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientv3roomsroomidinitialsync */
export async function roomInitialSync(
  server: Server,
  viewer: Requester,
  { roomId, limit }: { roomId: RoomId; limit: number },
): Promise<object> {
  const { roomKey, historyUpTo, stateUpTo } = await requireRoomAccess(server, viewer, roomId);
  const end = streamToken(server, viewer, historyUpTo);
  const [page, state, [member, published, accountData]] = await Promise.all([
    readMessages(server, viewer, roomId, { dir: "b", from: end, limit }),
    readStateParts(server, viewer, { roomKey, at: stateUpTo, parts: WHOLE_STATE }),
    server.db.batch([
      findMembership(viewer.userKey, roomId),
      listPublishedAmong([roomKey]),
      readRoomAccountData(viewer.userKey, [roomId]),
    ]),
  ]);
  return {
    room_id: roomId,
    membership: member?.membership,
    visibility: published.has(roomKey) ? "public" : "private",
    account_data: formatAccountData(accountData, undefined),
    state: state.map(toClientEvent),
    messages: { chunk: page.chunk.toReversed(), start: page.end, end },
  };
}
