import { forbidden, notFound } from "../../protocol/errors.ts";
import { type Membership, MEMBERSHIPS, type StateKey } from "../../protocol/events.ts";
import { isMxcUri, isUserId, type RoomId } from "../../protocol/identifiers.ts";
import { type JsonStream, streamArray, streamEntries } from "../../protocol/json-stream.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { viewAllEvents, type Viewer } from "../../store/timeline/event-views.ts";
import { type StateChoice, stateEntries } from "../../store/timeline/state-pages.ts";
import { type StatePart, viewStateAt } from "../../store/timeline/state-views.ts";
import type { Server } from "../server/server.ts";
import { requireAccessToMembers, requireRoomAccess } from "./access.ts";
import { parseHistoryToken, pointIn, streamPositionAt } from "./tokens.ts";
import { type ClientEvent, see, type SeenEvent, toClientEvent } from "./visibility.ts";

export const WHOLE_STATE: readonly StatePart[] = [null, ...MEMBERSHIPS];

/** Yields a room's state at one position, oldest first, holding only a page of events in memory. */
export async function* stateEvents(
  { db }: Server,
  viewer: Viewer,
  choice: StateChoice,
): AsyncGenerator<SeenEvent> {
  const entries = await Array.fromAsync(stateEntries(db, choice), ({ key, since }) => ({
    key,
    since,
  }));
  const keys = entries.sort((a, b) => a.since - b.since || a.key - b.key).map(({ key }) => key);
  for await (const view of viewAllEvents(db, viewer, keys)) yield see(view, viewer.userId);
}

export function streamState(server: Server, viewer: Viewer, choice: StateChoice): JsonStream {
  async function* events(): AsyncGenerator<ClientEvent> {
    for await (const seen of stateEvents(server, viewer, choice)) yield toClientEvent(seen);
  }
  return streamArray(events());
}

export async function readState(
  server: Server,
  viewer: Viewer,
  roomId: RoomId,
): Promise<JsonStream> {
  const { roomKey, stateUpTo: at } = await requireAccessToMembers(server, viewer, roomId);
  return streamState(server, viewer, { roomKey, at, parts: WHOLE_STATE });
}

export async function readStateEvent(
  server: Server,
  viewer: Viewer,
  { roomId, type, stateKey }: StateKey & { roomId: RoomId },
): Promise<SeenEvent> {
  const { roomKey, stateUpTo: at } = await (type === "m.room.member" && isUserId(stateKey)
    ? requireAccessToMembers(server, viewer, roomId, stateKey)
    : requireRoomAccess(server, viewer, roomId));
  const [view] = await server.db.run(viewStateAt(viewer, [{ roomKey, at, type, stateKey }]));
  if (!view) throw notFound("The room has no such state");
  return see(view, viewer.userId);
}

interface MemberChoices {
  at?: string;
  membership?: Membership;
  not_membership?: Membership;
}

export async function readMembers(
  server: Server,
  viewer: Viewer,
  roomId: RoomId,
  { at: token, membership, not_membership }: MemberChoices,
): Promise<JsonStream> {
  const { roomKey, stateFrom, stateUpTo } = await requireAccessToMembers(server, viewer, roomId);
  // A token can name any position, so it is clamped to the range in which the viewer was joined.
  const asked = token ? streamPositionAt(pointIn(roomKey, parseHistoryToken(token))) : stateUpTo;
  const at = Math.min(Math.max(asked, stateFrom), stateUpTo);
  const parts = MEMBERSHIPS.filter((kind) =>
    not_membership ? kind !== not_membership || kind === membership : kind === (membership ?? kind),
  );
  return streamState(server, viewer, { roomKey, at, parts });
}

export async function readJoinedMembers(
  server: Server,
  viewer: Viewer,
  roomId: RoomId,
): Promise<JsonStream> {
  const { roomKey, joined, stateUpTo: at } = await requireAccessToMembers(server, viewer, roomId);
  if (!joined) throw forbidden("You are not in this room");
  return streamEntries(profilesOf(stateEvents(server, viewer, { roomKey, at, parts: ["join"] })));
}

async function* profilesOf(
  members: AsyncIterable<SeenEvent>,
): AsyncGenerator<[string, JsonObject]> {
  for await (const { pdu } of members) {
    const { displayname, avatar_url } = pdu.content;
    yield [
      pdu.state_key ?? "",
      {
        display_name: typeof displayname === "string" ? displayname : undefined,
        avatar_url: isMxcUri(avatar_url) ? avatar_url : undefined,
      },
    ];
  }
}
