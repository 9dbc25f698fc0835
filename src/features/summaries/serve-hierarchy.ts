// https://spec.matrix.org/v1.19/server-server-api/#spaces
import { SPACE_LIMITS } from "../../platform/limits/finding.ts";
import { notFound } from "../../protocol/errors.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import {
  isSpace,
  mayPreview,
  parseChildren,
  type RoomSummary,
} from "../../protocol/room-summary.ts";
import {
  findKnownRooms,
  findServerMemberships,
  listChildEvents,
} from "../../store/room-summaries.ts";
import type { Server } from "../server.ts";
import { roomsThatAdmit } from "./look-up.ts";

/** Sorts the rooms that we are in by whether any user of another server could see them. */
async function sortForServer(
  { db }: Server,
  origin: string,
  roomIds: readonly RoomId[],
): Promise<{ open?: RoomSummary[]; closed?: RoomSummary[] }> {
  const held = [...(await db.run(findKnownRooms(roomIds))).values()];
  const rooms = held.filter(({ resident }) => resident).map(({ summary }) => summary);
  const memberships = await db.run(findServerMemberships(origin, roomsThatAdmit(rooms)));
  return Object.groupBy(rooms, (room) =>
    memberships.get(room.room_id) !== "ban" && mayPreview(room, memberships) ? "open" : "closed",
  );
}

export async function serveHierarchy(
  server: Server,
  { origin, roomId, suggestedOnly }: { origin: string; roomId: RoomId; suggestedOnly: boolean },
): Promise<object> {
  const [room] = (await sortForServer(server, origin, [roomId])).open ?? [];
  if (!room) throw notFound("There is no such room, or it is not open to your server");
  const events = isSpace(room) ? await server.db.run(listChildEvents(roomId)) : [];
  const links = parseChildren(events, { suggestedOnly });
  const described = links.slice(0, SPACE_LIMITS.childrenDescribed).map((link) => link.state_key);
  const { open = [], closed = [] } = await sortForServer(server, origin, described);
  return {
    room: { ...room, children_state: links },
    children: open,
    inaccessible_children: closed.map(({ room_id }) => room_id),
  };
}
