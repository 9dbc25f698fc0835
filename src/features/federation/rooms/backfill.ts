// https://spec.matrix.org/v1.19/server-server-api/#backfilling-and-retrieving-missing-events
import { ROOM_FEDERATION_LIMITS as LIMITS } from "../../../platform/limits/federated-rooms.ts";
import { authEventIds, prevEventIds } from "../../../protocol/events.ts";
import type { EventId, RoomId } from "../../../protocol/identifiers.ts";
import type { UnverifiedEvent } from "../../../protocol/pdu-checks.ts";
import { findRoomRules } from "../../../protocol/room-versions.ts";
import { ignoreRemoteError } from "../../../remote/errors.ts";
import { fetchBackfill, fetchEvent } from "../../../remote/rooms.ts";
import { listUnknownEvents, listUnplacedEvents } from "../../../store/event-graph.ts";
import { findGap, type Gap, predates } from "../../../store/gaps.ts";
import { findClosure } from "../../../store/room-closures.ts";
import { listRoomServers } from "../../../store/room-servers.ts";
import { findRoomHead } from "../../../store/rooms.ts";
import { submitWrite } from "../../rooms/submit.ts";
import type { BackfillWrite, Claim } from "../../rooms/write/remote/writes.ts";
import type { Server } from "../../server.ts";
import {
  fetchAuthEvents,
  fetchClaim,
  ignoreRefusal,
  parseForRoom,
  type Source,
  storeOutliers,
  verifyForRoom,
} from "./outliers.ts";

/** Keeps the request's URL short. */
const STARTING_POINTS = 10;
const AUTH_CHAINS_PER_PAGE = 5;

/** Fetches the next page of a gap from any server that will give it. Says whether one did. */
export async function backfill(server: Server, roomId: RoomId, gap: Gap): Promise<boolean> {
  const [head, servers, earlier, closure] = await server.db.batch([
    findRoomHead(roomId),
    listRoomServers(roomId, LIMITS.backfillServers + 1),
    findGap(roomId, gap.position - 1),
    findClosure(roomId),
  ]);
  const rules = head && head.localJoined > 0 && findRoomRules(head.version);
  if (!rules || closure) return false;
  for (const destination of servers
    .filter((name) => name !== server.name)
    .slice(0, LIMITS.backfillServers)) {
    const source = { server, roomId, rules, destination };
    if (await backfillFrom(source, gap, earlier).catch(ignoreRemoteError)) return true;
  }
  return false;
}

/** Synapse leaves out events that it rejected, though the way to their parents lies through them. */
async function fetchPage(source: Source, from: readonly EventId[]): Promise<UnverifiedEvent[]> {
  const page = parseForRoom(source, await fetchBackfill(source, from));
  const omitted =
    page.length === 0 ? [] : from.filter((id) => !page.some((each) => each.id === id));
  const singles = await Promise.all(
    omitted.map((id) => fetchEvent(source, id).catch(ignoreRefusal)),
  );
  return [...page, ...parseForRoom(source, singles.flat())];
}

/** A server whose own history ends at the page's edge knows only the state on the near side of it. */
async function claimEdge(source: Source, page: BackfillWrite["page"]): Promise<Claim[]> {
  const ids = new Set(page.map(({ id }) => id));
  const beyond = page.flatMap(({ parents }) => parents).filter((id) => !ids.has(id));
  const wanted = new Set(await source.server.db.run(listUnplacedEvents(source.roomId, beyond)));
  const claims: Claim[] = [];
  let left: number = LIMITS.claimsPerRequest;
  for (const eventId of wanted) {
    if (left-- === 0) break;
    const answers = [await fetchClaim(source, eventId).catch(ignoreRefusal)].flat();
    claims.push(...answers);
    if (answers.length > 0) continue;
    for (const { id, parents } of page) if (parents.includes(eventId)) wanted.add(id);
  }
  return claims;
}

async function backfillFrom(source: Source, gap: Gap, earlier: Gap | undefined): Promise<boolean> {
  const { server, roomId } = source;
  const fetched = await fetchPage(source, gap.frontier.slice(0, STARTING_POINTS));
  const inside = fetched.filter((event) => !predates(event, earlier));
  const older = fetched.filter((event) => predates(event, earlier)).map(({ id }) => id);
  const page = inside.map(({ id, pdu }) => ({ id, parents: prevEventIds(pdu) }));
  const claims = await claimEdge(source, page);

  const events = await verifyForRoom(
    source,
    inside.map(({ pdu }) => pdu),
  );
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
    older,
    claims,
    metered: false,
  });
}
