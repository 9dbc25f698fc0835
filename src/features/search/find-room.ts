// Finds room summaries, locally or over federation, and checks that the viewer may see them.
import type { Server } from "../../core/server/server.ts";
import { DIRECTORY_LIMITS } from "../../platform/limits/search.ts";
import type { Membership } from "../../protocol/events.ts";
import { findRoomServerName, type RoomId, serverNameOf } from "../../protocol/identifiers.ts";
import {
  mayPreview,
  parseChildren,
  type RoomSummary,
  serversOf,
  summarise,
  summaryFieldsIn,
} from "../../protocol/room-summary.ts";
import { RemoteError } from "../../remote/errors.ts";
import { fetchHierarchy, type RemoteHierarchy } from "../../remote/hierarchy.ts";
import { known } from "../../store/database/sql.ts";
import { findEvents } from "../../store/room/events.ts";
import { findMembership, findStrippedStates } from "../../store/room/memberships.ts";
import { listRoomServers } from "../../store/room/room-servers.ts";
import {
  findKnownRooms,
  findUserMemberships,
  type KnownRoom,
  listLinksTo,
  type Memberships,
} from "../../store/search/room-summaries.ts";
import type { Viewer } from "../../store/timeline/event-views.ts";

/** What the room look-ups of one request share. */
export interface RoomLookup {
  server: Server;
  viewer: Viewer | undefined;
  suggestedOnly: boolean;
  /** Servers that have given no answer, and are not waited for again. */
  unreachable: Set<string>;
}

export interface FoundRoom {
  summary: RoomSummary;
  /** Present unless the room's children are to be read from its state here. */
  remote?: Omit<RemoteHierarchy, "summary">;
}

export const withoutChildren = (summary: RoomSummary): FoundRoom => ({
  summary,
  remote: { links: [], children: new Map(), inaccessible: new Set() },
});

/** The rooms whose memberships decide who may see these. */
export const roomsThatAdmit = (summaries: readonly RoomSummary[]): RoomId[] => [
  ...new Set(summaries.flatMap((room) => [room.room_id, ...(room.allowed_room_ids ?? [])])),
];

export const mayView = (
  { viewer }: RoomLookup,
  summary: RoomSummary,
  memberships: Memberships,
): boolean => viewer?.oversees ?? mayPreview(summary, memberships);

export async function readMemberships(
  { server, viewer }: RoomLookup,
  summaries: readonly RoomSummary[],
): Promise<Memberships> {
  if (!viewer) return new Map();
  return server.db.run(findUserMemberships(viewer.userKey, roomsThatAdmit(summaries)));
}

export async function askServers(
  { server, suggestedOnly, unreachable }: RoomLookup,
  roomId: RoomId,
  servers: readonly string[],
): Promise<FoundRoom | undefined> {
  const others = [...new Set(servers)].filter(
    (name) => name !== server.name && !unreachable.has(name),
  );
  for (const destination of others.slice(0, DIRECTORY_LIMITS.serversAsked)) {
    try {
      const source = { server, destination, roomId };
      const { summary, ...remote } = await fetchHierarchy(source, { suggestedOnly });
      return { summary, remote };
    } catch (error) {
      if (!(error instanceof RemoteError)) throw error;
      if (error.failure === "timeout" || error.failure === "unreachable")
        unreachable.add(destination);
    }
  }
  return undefined;
}

/**
 * Finds a room that this server is not in. A room ID may name no server, so an invite, a knock or a
 * parent space is often the only hint of which server to ask.
 */
async function findElsewhere(
  lookup: RoomLookup,
  { roomId, via, held }: { roomId: RoomId; via: readonly string[]; held: KnownRoom | undefined },
): Promise<FoundRoom | undefined> {
  const { server, viewer } = lookup;
  const links = viewer
    ? await listLinksTo(server.db, viewer.userKey, roomId, DIRECTORY_LIMITS.serversAsked)
    : [];
  const { member, described, remembered } = await server.db.batch({
    member: held && viewer ? findMembership(viewer.userKey, roomId) : known(undefined),
    described: held && viewer ? findStrippedStates(viewer.userKey, [held.roomKey]) : known([]),
    remembered: held ? listRoomServers(roomId, DIRECTORY_LIMITS.serversAsked) : known([]),
  });
  const isInvited = member?.membership === "invite";
  const [invite] = await server.db.run(findEvents(roomId, isInvited ? [member.eventId] : []));
  const leads = [
    invite && serverNameOf(invite.pdu.sender),
    member?.via,
    ...via,
    ...parseChildren(links, { suggestedOnly: false }).flatMap(serversOf),
    ...remembered,
    findRoomServerName(roomId),
  ].filter((name) => typeof name === "string");
  const found = await askServers(lookup, roomId, leads);
  if (found || !held || !(isInvited || member?.membership === "knock")) return found;

  const version = held.summary.room_version ?? "";
  const events = described[0]?.events;
  // With no stripped state, the membership dates from when this server was in the room.
  if (!events) return isInvited ? withoutChildren(held.summary) : undefined;
  return withoutChildren(summarise({ roomId, version, joinedCount: 0 }, summaryFieldsIn(events)));
}

/** Finds a room that a client names. A room that the viewer may not see is treated as unknown. */
export async function findRoom(
  lookup: RoomLookup,
  roomId: RoomId,
  via: readonly string[],
): Promise<(FoundRoom & { membership: Membership | undefined }) | undefined> {
  const held = (await lookup.server.db.run(findKnownRooms([roomId]))).get(roomId);
  const found = held?.resident ? held : await findElsewhere(lookup, { roomId, via, held });
  if (!found) return undefined;
  const memberships = await readMemberships(lookup, [found.summary]);
  if (!mayView(lookup, found.summary, memberships)) return undefined;
  return { ...found, membership: memberships.get(roomId) };
}
