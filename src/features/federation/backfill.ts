// Fills gaps in a room's history with events from other servers.
// https://spec.matrix.org/v1.19/server-server-api/#backfilling-and-retrieving-missing-events
import { submitWrite } from "../../core/room/submit.ts";
import type { BackfillWrite, ClaimedState } from "../../core/room/writes.ts";
import type { Server } from "../../core/server/server.ts";
import { ROOM_FEDERATION_LIMITS as LIMITS } from "../../platform/limits/federation.ts";
import { sortTopologically } from "../../protocol/event-order.ts";
import { authEventIds, prevEventIds } from "../../protocol/events.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { matchesContentHash, type UnverifiedEvent } from "../../protocol/pdu-checks.ts";
import { redactionTarget } from "../../protocol/redaction.ts";
import { findRoomRules } from "../../protocol/room-versions.ts";
import { ignoreRemoteError } from "../../remote/errors.ts";
import { fetchBackfill } from "../../remote/rooms.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { listUnknownEvents, listEventsLackingState } from "../../store/room/event-graph.ts";
import { listEventsWithPartialState } from "../../store/room/partial-state.ts";
import { findClosure } from "../../store/room/room-closures.ts";
import { listRoomServers } from "../../store/room/room-servers.ts";
import { findRoomHead } from "../../store/room/rooms.ts";
import { findWaitingRedactions } from "../../store/room/waiting-redactions.ts";
import {
  findGap,
  findServerAfterGap,
  type Gap,
  isFirstInRoom,
  postponeUnverified,
  predates,
  type UnverifiedEventPoint,
} from "../../store/timeline/gaps.ts";
import { fetchClaimedState } from "./claimed-state.ts";
import {
  fetchAuthEvents,
  fetchParsedEvent,
  ignoreRefusal,
  parseForRoom,
  type Source,
  storeOutliers,
  verifyForRoom,
} from "./outliers.ts";

/** How many of a room's largest servers are asked for a page of history. */
const BACKFILL_SERVERS = 3;

/**
 * The most event IDs that one /backfill request starts from. They go in the URL, which must stay
 * short.
 */
const MAX_START_EVENTS = 10;
/** The most /event_auth requests that one page of backfill may cause. */
const AUTH_CHAINS_PER_PAGE = 5;

/**
 * The servers to ask about the gap before a stream position. Those with the most members come
 * first. Last is the server whose event follows the gap, since it may be the only one with that
 * event's parents.
 */
const listSources = (server: Server, roomId: RoomId, position: number): Query<Source[]> =>
  together([
    findRoomHead(roomId),
    listRoomServers(roomId, BACKFILL_SERVERS + 1),
    findServerAfterGap(roomId, position),
    findClosure(roomId),
    isFirstInRoom(roomId, position),
  ]).map(([head, servers, sender = server.name, closure, isBeforeFirstJoin]) => {
    const rules = head && head.localJoined > 0 && findRoomRules(head.version);
    if (!rules || closure) return [];
    const isOther = (name: string): boolean => name !== server.name;
    const largest = servers.filter(isOther).slice(0, BACKFILL_SERVERS);
    return [...new Set([...largest, sender])]
      .filter(isOther)
      .map((destination) => ({ server, roomId, rules, destination, isBeforeFirstJoin }));
  });

/** Fetches the next page of a gap from any server that will give it. Returns whether one did. */
export async function backfill(server: Server, roomId: RoomId, gap: Gap): Promise<boolean> {
  const [sources, earlier] = await server.db.batch([
    listSources(server, roomId, gap.position),
    findGap(roomId, gap.position - 1),
  ]);
  for (const [index, source] of sources.entries()) {
    const others = sources.slice(index + 1);
    if (await backfillFrom(source, { gap, earlier, others }).catch(ignoreRemoteError)) return true;
  }
  return false;
}

/**
 * Retries events that could not be verified when they were backfilled: the first of `events`, and
 * those near enough to come in the same reply. If none can be verified now, their next retry is
 * postponed.
 */
export async function retryUnverified(
  server: Server,
  roomId: RoomId,
  events: readonly UnverifiedEventPoint[],
): Promise<void> {
  const [first] = events;
  if (!first) return;
  const { position } = first;
  const wanted = events
    .filter((each) => each.position === position)
    .filter(({ offset }) => Math.abs(offset - first.offset) < LIMITS.backfillEvents)
    .toSorted((a, b) => b.offset - a.offset);
  for (const source of await server.db.run(listSources(server, roomId, position)))
    if (await retryFrom(source, position, wanted).catch(ignoreRemoteError)) return;
  await server.db.run(postponeUnverified(roomId, wanted));
}

/**
 * Fetches a page from /backfill. Synapse leaves out events that it rejected, but we need them to
 * find their parents, so any starting event that the page lacks is fetched singly.
 */
async function fetchPage(source: Source, from: readonly EventId[]): Promise<UnverifiedEvent[]> {
  const page = parseForRoom(source, await fetchBackfill(source, from));
  const omitted =
    page.length === 0 ? [] : from.filter((id) => !page.some((each) => each.id === id));
  const singles = await Promise.all(omitted.map((id) => fetchParsedEvent(source, id)));
  return [...page, ...singles.flat()];
}

const linksOf = (events: readonly UnverifiedEvent[]): BackfillWrite["page"] =>
  events.map(({ id, pdu }) => ({ id, parents: prevEventIds(pdu) }));

/**
 * Fetches the state at the parents that lie just beyond a page, or whose state here may lack
 * members. A server whose own history ends
 * there does not know that state, so it is asked for the state at their children in the page
 * instead. A child that could not be verified is passed over for its own children.
 */
async function fetchEdgeStates(
  source: Source,
  events: readonly UnverifiedEvent[],
): Promise<ClaimedState[]> {
  const page = linksOf(events);
  const ids = new Set(page.map(({ id }) => id));
  const beyond = page.flatMap(({ parents }) => parents).filter((id) => !ids.has(id));
  const { db } = source.server;
  const [lacking, unverified, head] = await db.batch([
    listEventsLackingState(source.roomId, [...beyond, ...ids]),
    listUnknownEvents(source.roomId, [...ids]),
    findRoomHead(source.roomId),
  ]);
  const followed = page.flatMap(({ id, parents }) => (lacking.includes(id) ? parents : []));
  const partial = await db.run(listEventsWithPartialState(head, followed));
  const wanted = new Set([...partial, ...lacking.filter((id) => !ids.has(id))]);
  const claims: ClaimedState[] = [];
  let left: number = LIMITS.claimedStatesPerRequest;
  for (const eventId of wanted) {
    if (!unverified.includes(eventId)) {
      if (left-- === 0) break;
      const answers = [
        await fetchClaimedState(source, eventId, events).catch(ignoreRefusal),
      ].flat();
      claims.push(...answers);
      if (answers.length > 0) continue;
    }
    for (const { id, parents } of page) if (parents.includes(eventId)) wanted.add(id);
  }
  return claims;
}

/**
 * The messages of a page that came without their content, though we know of no redaction. What was
 * hidden before we first joined is hidden from us by every server.
 */
async function listWithheld(
  { server, roomId, rules, isBeforeFirstJoin }: Source,
  page: readonly UnverifiedEvent[],
): Promise<Set<EventId>> {
  if (isBeforeFirstJoin) return new Set();
  const blank = page.filter(({ pdu }) => pdu.state_key === undefined && !matchesContentHash(pdu));
  const ids = blank.map(({ id }) => id);
  const waiting = await server.db.run(findWaitingRedactions(roomId, ids));
  const redacted = [
    ...waiting.map(({ targetId }) => targetId),
    ...page.map(({ pdu }) => redactionTarget(pdu, rules)),
  ];
  return new Set(ids).difference(new Set(redacted));
}

/** A server that may not see a message holds it redacted, so the other servers are asked for it. */
async function fetchWithheld(
  others: readonly Source[],
  from: readonly EventId[],
  withheld: Set<EventId>,
): Promise<void> {
  for (const source of others) {
    if (withheld.size === 0) return;
    const page = parseForRoom(
      source,
      (await fetchBackfill(source, from).catch(ignoreRemoteError)) ?? [],
    );
    const whole = page.filter(({ id, pdu }) => withheld.has(id) && matchesContentHash(pdu));
    const verified = await verifyForRoom(source, whole);
    await storeOutliers(source, verified);
    for (const { id } of verified) withheld.delete(id);
  }
}

async function backfillFrom(
  source: Source,
  { gap, earlier, others }: { gap: Gap; earlier: Gap | undefined; others: readonly Source[] },
): Promise<boolean> {
  const { server, roomId } = source;
  const from = gap.frontier.slice(0, MAX_START_EVENTS);
  const fetched = await fetchPage(source, from);
  const inside = fetched.filter((event) => !predates(event, earlier));
  const older = fetched.filter((event) => predates(event, earlier)).map(({ id }) => id);
  const withheld = await listWithheld(source, inside);
  await verifyAndStore(source, inside);
  const claims = await fetchEdgeStates(source, inside);
  await fetchWithheld(others, from, withheld);
  return submitWrite(server, roomId, {
    kind: "backfill",
    position: gap.position,
    page: linksOf(inside),
    older,
    claims,
    rateLimited: false,
  });
}

async function retryFrom(
  source: Source,
  position: number,
  newestFirst: readonly UnverifiedEventPoint[],
): Promise<boolean> {
  const { server, roomId } = source;
  const ids = newestFirst.map(({ id }) => id);
  const page = await fetchPage(source, ids.slice(0, MAX_START_EVENTS));
  const offered = page.filter(({ id }) => ids.includes(id));
  await verifyAndStore(source, offered);
  const held = new Set(ids).difference(
    new Set(await server.db.run(listUnknownEvents(roomId, ids))),
  );
  if (held.size === 0) return false;

  // The states that we stored for the neighbouring events lack any state events that were skipped
  // as unverified, so the state is fetched afresh for each event with a parent outside this set.
  const claims: ClaimedState[] = [];
  let claimsLeft: number = LIMITS.claimedStatesPerRequest;
  for (const { id, pdu } of sortTopologically(offered, (each) => prevEventIds(each.pdu))) {
    if (!held.has(id) || prevEventIds(pdu).every((parent) => held.has(parent))) continue;
    if (claimsLeft-- <= 0) held.delete(id);
    else claims.push(...[await fetchClaimedState(source, id, offered).catch(ignoreRefusal)].flat());
  }
  const places = newestFirst.filter(({ id }) => held.has(id));
  return submitWrite(server, roomId, {
    kind: "reverified",
    position,
    places,
    claims,
    rateLimited: false,
  });
}

/** Verifies a page's events, fetches any auth events that we lack, and stores them as outliers. */
async function verifyAndStore(source: Source, page: readonly UnverifiedEvent[]): Promise<void> {
  const { server, roomId } = source;
  const events = await verifyForRoom(source, page);
  const offered = new Set<EventId>(events.map(({ id }) => id));
  const cited = events.flatMap(({ pdu }) => authEventIds(pdu)).filter((id) => !offered.has(id));
  const lacking = await server.db.run(listUnknownEvents(roomId, cited));
  const citing = new Set(
    lacking.flatMap((id) => events.find(({ pdu }) => authEventIds(pdu).includes(id))?.id ?? []),
  );
  for (const eventId of [...citing].slice(0, AUTH_CHAINS_PER_PAGE))
    await fetchAuthEvents(source, eventId);
  await storeOutliers(source, events);
}
