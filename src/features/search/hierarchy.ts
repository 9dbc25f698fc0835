// https://spec.matrix.org/v1.19/client-server-api/#discovering-rooms-within-spaces
import type { Server } from "../../core/server/server.ts";
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { DIRECTORY_LIMITS } from "../../platform/limits/search.ts";
import { forbidden } from "../../protocol/errors.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import {
  type ChildEvent,
  isSpace,
  parseChildren,
  type RoomSummary,
  serversOf,
} from "../../protocol/room-summary.ts";
import { listChildEvents, listKnownRooms } from "../../store/search/room-summaries.ts";
import type { Viewer } from "../../store/timeline/event-views.ts";
import {
  askServers,
  type RoomLookup,
  findRoom,
  type FoundRoom,
  mayView,
  readMemberships,
  withoutChildren,
} from "./find-room.ts";
import { requireWalk, saveWalk, type Scope, type QueuedRoom, type Walk } from "./hierarchy-walk.ts";

const MAX_ROOMS_PER_WALK = 5000;
/** A page ends early after this many rounds of look-ups, this much JSON, or this long. */
const LOOK_UPS_PER_PAGE = 100;
const MAX_PAGE_LENGTH = 2_000_000;
const MAX_PAGE_MS = 15_000;
/** A Worker may have six connections open at once. */
const REMOTE_ROOMS_AT_ONCE = 5;

/** The rooms looked up so far. The value is undefined for a room that must not be shown. */
type FoundRooms = Map<RoomId, FoundRoom | undefined>;

type Entry = RoomSummary & { children_state: ChildEvent[] };

/** Walks a space depth first, leaving out each room that the user may not see and all below it. */
export async function readHierarchy(
  server: Server,
  viewer: Viewer,
  { limit, from, ...scope }: Scope & { limit: number; from: string | undefined },
): Promise<{ rooms: Entry[]; next_batch?: string }> {
  const lookup = {
    server,
    viewer,
    suggestedOnly: scope.suggestedOnly,
    unreachable: new Set<string>(),
  };
  const root = await findRoom(lookup, scope.root, []);
  if (!root || (root.membership === "ban" && !viewer.oversees))
    throw forbidden("You are not in this room, and it is not open to previews");
  const walk: Walk = from
    ? await requireWalk(server, viewer, from, scope)
    : { ...scope, ahead: [{ roomId: scope.root, depth: 0, via: [] }], visited: [] };

  const foundRooms: FoundRooms = new Map([[scope.root, root]]);
  const rooms: Entry[] = [];
  const deadline = Date.now() + MAX_PAGE_MS;
  let lookUps = 0;
  let length = 0;
  let lengthFound = 0;
  for (let queued = walk.ahead[0]; queued && rooms.length < limit; queued = walk.ahead[0]) {
    if (!foundRooms.has(queued.roomId)) {
      if (lookUps++ === LOOK_UPS_PER_PAGE || Date.now() > deadline) break;
      if (lengthFound > PAGE_LIMITS.bytes) break;
      const next = walk.ahead.slice(0, limit - rooms.length);
      lengthFound += await lookUp(lookup, next, foundRooms);
    }
    const room = foundRooms.get(queued.roomId);
    const links = room ? await readLinks(lookup, room) : [];
    if (room) rooms.push({ ...room.summary, children_state: links });
    advance(
      walk,
      queued,
      room && queued.depth < walk.maxDepth ? childrenOf(queued, room, links) : [],
    );
    length += room ? JSON.stringify(rooms.at(-1)).length : 0;
    if (length > MAX_PAGE_LENGTH) break;
  }
  const next_batch = walk.ahead.length > 0 ? await saveWalk(server, viewer, walk) : undefined;
  return { rooms, next_batch };
}

/**
 * Looks up the first of these rooms, and as many of the others as fit in the same round. Returns
 * the JSON length of their summaries.
 */
async function lookUp(
  lookup: RoomLookup,
  next: readonly QueuedRoom[],
  foundRooms: FoundRooms,
): Promise<number> {
  const queuedRooms = next.filter(({ roomId }) => !foundRooms.has(roomId));
  const held = await lookup.server.db.run(
    listKnownRooms(
      "room_id",
      queuedRooms.map(({ roomId }) => roomId),
    ),
  );
  const found: FoundRooms = new Map();
  const asked: Promise<unknown>[] = [];
  for (const [turn, { roomId, via, hearsay }] of queuedRooms.slice(0, held.length).entries()) {
    const own = held[turn];
    const secondHand = hearsay && withoutChildren(hearsay);
    if (own?.resident) found.set(roomId, own);
    // A summary from the parent's server does not list a space's children, so a space is asked for.
    else if (hearsay && !isSpace(hearsay)) found.set(roomId, secondHand);
    else if (asked.length < REMOTE_ROOMS_AT_ONCE)
      asked.push(
        askServers(lookup, roomId, via).then((room) => found.set(roomId, room ?? secondHand)),
      );
  }
  await Promise.all(asked);
  const summaries = [...found.values()].flatMap((room) => room?.summary ?? []);
  const memberships = await readMemberships(lookup, summaries);
  for (const [roomId, room] of found)
    foundRooms.set(roomId, room && mayView(lookup, room.summary, memberships) ? room : undefined);
  return JSON.stringify(summaries).length;
}

async function readLinks(
  lookup: RoomLookup,
  { summary, remote }: FoundRoom,
): Promise<ChildEvent[]> {
  if (!isSpace(summary)) return [];
  if (remote) return remote.links;
  return parseChildren(await lookup.server.db.run(listChildEvents(summary.room_id)), lookup);
}

const childrenOf = (
  { depth }: QueuedRoom,
  { remote }: FoundRoom,
  links: readonly ChildEvent[],
): QueuedRoom[] =>
  links.map((link) => ({
    roomId: link.state_key,
    depth: depth + 1,
    // No other server is asked about a room that is closed to ours, but we may be in it ourselves.
    via: remote?.inaccessible.has(link.state_key)
      ? []
      : serversOf(link).slice(0, DIRECTORY_LIMITS.serversAsked + 1),
    hearsay: remote?.children.get(link.state_key),
  }));

/** Each room is visited once, however many spaces list it and whatever loops they make. */
function advance(walk: Walk, { roomId }: QueuedRoom, children: readonly QueuedRoom[]): void {
  walk.visited.push(roomId);
  const visited = new Set(children.length > 0 ? walk.visited : []);
  walk.ahead = [
    ...children.filter((child) => !visited.has(child.roomId)),
    ...walk.ahead.filter((queued) => queued.roomId !== roomId),
  ].slice(0, MAX_ROOMS_PER_WALK - walk.visited.length);
}
