import type { Requester } from "../../core/requester/authenticate.ts";
import type { Server } from "../../core/server/server.ts";
import { requireAccessToMembers } from "../../core/timeline/access.ts";
import { streamState, WHOLE_STATE } from "../../core/timeline/state.ts";
import { see, toClientEvent } from "../../core/timeline/visibility.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { type JsonStream, streamArray, streamObject } from "../../protocol/json-stream.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { readInPages } from "../../store/database/in-pages.ts";
import { NO_ROOM_POSITIONS } from "../../store/database/room-positions.ts";
import { readHead } from "../../store/database/stream.ts";
import { findMembership } from "../../store/room/memberships.ts";
import { listPublishedAmong } from "../../store/sync/event-stream.ts";
import { finishListing, listSyncRooms } from "../../store/sync/sync-rooms.ts";
import { viewAllEvents } from "../../store/timeline/event-views.ts";
import { readIgnoredUsers } from "../../store/users/account-data.ts";
import { readMessages } from "../rooms/history.ts";
import { readAccountDataForSync, readRoomAccountData } from "../users/account-data.ts";
import { streamToken } from "./event-stream-poll.ts";
import { planRooms } from "./plan.ts";
import { presenceSection } from "./presence.ts";
import type { SyncRequest } from "./request.ts";
import { formatAccountData, streamEvents } from "./response.ts";
import { readRooms } from "./rooms.ts";
import { prevBatchOf } from "./timeline.ts";

/** https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientv3initialsync */
export async function initialSync(
  server: Server,
  viewer: Requester,
  { limit, archived }: { limit: number; archived: boolean },
): Promise<JsonStream> {
  const request: SyncRequest = {
    server,
    viewer,
    filter: { room: { include_leave: archived, timeline: { limit } } },
    since: undefined,
    wasRolledBack: false,
    fullState: false,
    roomPositions: NO_ROOM_POSITIONS,
    stateField: "state_after",
  };
  const { db } = server;
  const choice = { userKey: viewer.userKey, since: undefined };
  const { head, listing, ignored, readData, followUp } = await db.batch({
    head: readHead(),
    listing: listSyncRooms(choice),
    ignored: readIgnoredUsers(viewer.userKey),
    readData: readAccountDataForSync(viewer, undefined),
    followUp: presenceSection(request),
  });
  const rooms = await finishListing(db, choice, { listing, head });
  const plans = planRooms(request, { rooms, head, ignored }).filter(
    ({ section }) => archived || section !== "leave",
  );
  const firstRead = { head, plans, ignored };
  const [published, presence] = await Promise.all([
    readInPages(db, plans, (some) =>
      listPublishedAmong(some.map(({ room }) => room.roomKey)).map((keys) => [...keys]),
    ).then((keys) => new Set(keys)),
    followUp(firstRead),
  ]);
  const dataByRoom = Map.groupBy(await readData(db), ({ roomId }) => roomId);
  const dataOf = (roomId: RoomId | undefined): JsonObject[] =>
    formatAccountData(dataByRoom.get(roomId) ?? [], undefined);
  // The invite events come in the order of the plans, so each invited room takes the next one.
  const invites = viewAllEvents(
    db,
    viewer,
    plans.flatMap(({ section, room }) => (section === "invite" ? room.memberKey : [])),
  );

  async function* formatRooms(): AsyncGenerator<JsonStream> {
    for await (const { plan, timeline, state, moreState } of readRooms(request, firstRead, {
      ahead: {},
    })) {
      const { room, section, window } = plan;
      const invite = section === "invite" ? await invites.next() : undefined;
      yield streamObject({
        room_id: room.roomId,
        membership: room.membership,
        visibility: published.has(room.roomKey) ? "public" : "private",
        account_data: dataOf(room.roomId),
        invite:
          invite?.done === false ? toClientEvent(see(invite.value, viewer.userId)) : undefined,
        ...(window && {
          state: streamEvents(state.map(toClientEvent), moreState, toClientEvent),
          messages: {
            chunk: timeline.events.map(toClientEvent),
            start: prevBatchOf(server.epoch, timeline, window.upTo),
            end: streamToken(server, viewer, window.upTo),
          },
        }),
      });
    }
  }
  return streamObject({
    end: streamToken(server, viewer, head),
    presence: (presence.fields?.presence as JsonObject | undefined)?.events ?? [],
    account_data: dataOf(undefined),
    rooms: streamArray(formatRooms()),
  });
}

/** https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientv3roomsroomidinitialsync */
export async function roomInitialSync(
  server: Server,
  viewer: Requester,
  { roomId, limit }: { roomId: RoomId; limit: number },
): Promise<JsonStream> {
  const { roomKey, historyUpTo, stateUpTo } = await requireAccessToMembers(server, viewer, roomId);
  const end = streamToken(server, viewer, historyUpTo);
  const [page, [member, published, accountData]] = await Promise.all([
    readMessages(server, viewer, roomId, { dir: "b", from: end, limit }),
    server.db.batch([
      findMembership(viewer.userKey, roomId),
      listPublishedAmong([roomKey]),
      readRoomAccountData(viewer.userKey, [roomId]),
    ]),
  ]);
  return streamObject({
    room_id: roomId,
    membership: member?.membership,
    visibility: published.has(roomKey) ? "public" : "private",
    account_data: formatAccountData(accountData, undefined),
    state: streamState(server, viewer, { roomKey, at: stateUpTo, parts: WHOLE_STATE }),
    messages: { chunk: page.chunk.toReversed(), start: page.end, end },
  });
}
