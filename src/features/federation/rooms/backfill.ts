// https://spec.matrix.org/v1.19/server-server-api/#backfilling-and-retrieving-missing-events
import { ROOM_FEDERATION_LIMITS as LIMITS } from "../../../platform/limits-rooms.ts";
import { authEventIds, prevEventIds } from "../../../protocol/events.ts";
import type { EventId, RoomId } from "../../../protocol/identifiers.ts";
import { parseEvent } from "../../../protocol/pdu-checks.ts";
import { findRoomRules } from "../../../protocol/room-versions.ts";
import { ignoreRemoteError } from "../../../remote/errors.ts";
import { fetchBackfill } from "../../../remote/rooms.ts";
import { listUnknownEvents, listUnplacedEvents } from "../../../store/event-graph.ts";
import { findGap, type Gap } from "../../../store/gaps.ts";
import { listRoomServers } from "../../../store/room-servers.ts";
import { findRoomHead } from "../../../store/rooms.ts";
import { submitWrite } from "../../rooms/submit.ts";
import type { BackfillWrite, Claim } from "../../rooms/write/remote/writes.ts";
import type { Server } from "../../server.ts";
import {
  fetchAuthEvents,
  fetchClaim,
  type Source,
  storeOutliers,
  verifyForRoom,
} from "./outliers.ts";

/** Keeps the request's URL short. */
const STARTING_POINTS = 10;
const AUTH_CHAINS_PER_PAGE = 5;

/** Fetches the next page of a gap from any server that will give it. Says whether one did. */
export async function backfill(server: Server, roomId: RoomId, gap: Gap): Promise<boolean> {
  const [head, servers, earlier] = await server.db.batch([
    findRoomHead(roomId),
    listRoomServers(roomId, LIMITS.backfillServers + 1),
    findGap(roomId, gap.position - 1),
  ]);
  const rules = head && head.localJoined > 0 && findRoomRules(head.version);
  if (!rules) return false;
  for (const destination of servers
    .filter((name) => name !== server.name)
    .slice(0, LIMITS.backfillServers)) {
    const source = { server, roomId, rules, destination };
    if (await backfillFrom(source, gap, earlier?.ceiling ?? 0).catch(ignoreRemoteError))
      return true;
  }
  return false;
}

async function backfillFrom(source: Source, gap: Gap, floor: number): Promise<boolean> {
  const { server, roomId, rules } = source;
  const pdus = await fetchBackfill(source, gap.frontier.slice(0, STARTING_POINTS));
  const parsed = pdus
    .map((pdu) => parseEvent(pdu, rules))
    .flatMap((each) => ("event" in each && each.event.roomId === roomId ? each.event : []));
  const page: BackfillWrite["page"] = parsed.map(({ id, pdu }) => ({
    id,
    parents: prevEventIds(pdu),
  }));

  // What lies below the floor belongs to an earlier gap, so the page's edge is there.
  const inside = parsed.filter(({ pdu }) => pdu.depth >= floor);
  const ids = new Set(inside.map(({ id }) => id));
  const parents = inside.flatMap(({ pdu }) => prevEventIds(pdu)).filter((id) => !ids.has(id));
  const edge = await server.db.run(listUnplacedEvents(roomId, parents));
  const claims: Claim[] = [];
  for (const eventId of edge.slice(0, LIMITS.claimsPerRequest))
    claims.push(await fetchClaim(source, eventId));

  const events = await verifyForRoom(source, pdus);
  const offered = new Set<EventId>(events.map(({ id }) => id));
  const cited = events.flatMap(({ pdu }) => authEventIds(pdu)).filter((id) => !offered.has(id));
  const lacking = await server.db.run(listUnknownEvents(roomId, cited));
  const citing = new Set(
    lacking.flatMap((id) => events.find(({ pdu }) => authEventIds(pdu).includes(id))?.id ?? []),
  );
  for (const eventId of [...citing].slice(0, AUTH_CHAINS_PER_PAGE))
    await fetchAuthEvents(source, eventId);
  await storeOutliers(source, events);

  return submitWrite(server, roomId, {
    kind: "backfill",
    position: gap.position,
    page,
    claims,
    metered: false,
  });
}
