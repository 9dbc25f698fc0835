// Fetches the state before an event from another server, as its difference from a state of ours.
import type { ClaimedState } from "../../core/room/writes.ts";
import { ROOM_FEDERATION_LIMITS } from "../../platform/limits/federation.ts";
import type { SignedEvent } from "../../protocol/event-signing.ts";
import { authEventIds } from "../../protocol/events.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import type { UnverifiedEvent } from "../../protocol/pdu-checks.ts";
import { RemoteError } from "../../remote/errors.ts";
import { parsePart, REQUEST_TIMEOUT_MS, streamState, streamStateIds } from "../../remote/rooms.ts";
import { readInPages } from "../../store/database/in-pages.ts";
import { listUnknownEvents } from "../../store/room/event-graph.ts";
import { listCurrentStateIds } from "../../store/room/packed-state-ids.ts";
import { findPartialJoin } from "../../store/room/partial-state.ts";
import {
  fetchParsedEvent,
  parseForRoom,
  type Source,
  storeOutliers,
  verifyForRoom,
} from "./outliers.ts";

/** If we lack more events of a state than this, the whole state is fetched with /state. */
const EVENTS_FETCHED_SINGLY = 200;

/**
 * The most rounds of /event requests for one state. Each round follows the auth chain one step, so
 * a longer chain is fetched with /state.
 */
const ROUNDS_FETCHED_SINGLY = 4;

interface Comparison {
  difference: Omit<ClaimedState, "eventId">;
  /** The event, the auth chain, and whatever is not in the state that the reply was compared with. */
  unasked: Set<EventId>;
}

/** Our state at a stream position. A comparison uses up its IDs. */
interface Baseline {
  position: number;
  ids: Set<EventId>;
  /** Events that count as added wherever the reply has them, since we may not hold them as state. */
  cited?: ReadonlySet<EventId>;
  mostAdded?: number;
}

/** Compares /state_ids with a state of ours as it arrives. */
async function compareStateIds(
  source: Source,
  eventId: EventId,
  { position, ids: unseen, cited, mostAdded = Infinity }: Baseline,
): Promise<Comparison> {
  const held = unseen.size;
  const added = new Set<EventId>();
  const unasked = new Set([eventId]);
  for await (const { id, inState } of streamStateIds(source, eventId, REQUEST_TIMEOUT_MS)) {
    if (inState && cited?.has(id)) added.add(id);
    if (inState && unseen.delete(id)) continue;
    unasked.add(id);
    if (inState) added.add(id);
    if (added.size > mostAdded || unasked.size > ROOM_FEDERATION_LIMITS.claimedIds)
      throw new RemoteError(source.destination, "too-large");
  }
  if (unseen.size === held && added.size === 0)
    throw new RemoteError(source.destination, "malformed");
  return { difference: { base: position, added: [...added], removed: [...unseen] }, unasked };
}

/** What a partial state will be once it is whole: the state before our join, by the source's word. */
async function fetchStateAtJoin(source: Source): Promise<Baseline> {
  const join = await source.server.db.run(findPartialJoin(source.roomId));
  if (!join) return listCurrentStateIds(source.server.db, source.roomId);
  const ids = new Set<EventId>();
  for await (const { id, inState } of streamStateIds(source, join.eventId, REQUEST_TIMEOUT_MS)) {
    if (inState && ids.add(id).size > ROOM_FEDERATION_LIMITS.claimedIds)
      throw new RemoteError(source.destination, "too-large");
  }
  return { position: join.since, ids };
}

/**
 * A partial state differs from a claimed one by all of its members. Unless those are few, and the
 * claim is not from the past, it is compared with the state that will be back-dated instead.
 */
async function compareWithOurs(
  source: Source,
  eventId: EventId,
  cited: ReadonlySet<EventId> | undefined,
): Promise<Comparison> {
  const current = await listCurrentStateIds(source.server.db, source.roomId);
  if (!current.isPartial) return compareStateIds(source, eventId, current);
  const throughJoin = async (): Promise<Comparison> =>
    compareStateIds(source, eventId, { ...(await fetchStateAtJoin(source)), cited });
  if (cited) return throughJoin();
  return compareStateIds(source, eventId, { ...current, mostAdded: EVENTS_FETCHED_SINGLY }).catch(
    (error: unknown) => {
      if (error instanceof RemoteError && error.failure === "too-large") return throughJoin();
      throw error;
    },
  );
}

/**
 * Fetches the state before an event from /state_ids, and stores that event and any state events
 * that we lack. We hold the auth chain of every event that we hold, so only what differs from our
 * current state is looked up. Backfill gives the `history` that the state is to authorise.
 */
export async function fetchClaimedState(
  source: Source,
  eventId: EventId,
  history?: readonly UnverifiedEvent[],
): Promise<ClaimedState> {
  const { server, roomId } = source;
  const cited = history && new Set(history.flatMap(({ pdu }) => authEventIds(pdu)));
  const { difference, unasked } = await compareWithOurs(source, eventId, cited);
  const fetched: SignedEvent[][] = [];
  let wanted = [eventId, ...difference.added];
  let singlesLeft: number = EVENTS_FETCHED_SINGLY;
  const takeUnknown = (ids: Iterable<EventId>): Promise<EventId[]> =>
    readInPages(
      server.db,
      [...ids].filter((id) => unasked.delete(id)),
      (page) => listUnknownEvents(roomId, page),
    );

  for (let round = 0; wanted.length > 0; round++) {
    const unknown = await takeUnknown(wanted);
    singlesLeft -= unknown.length;
    const inBulk = singlesLeft < 0 || (round >= ROUNDS_FETCHED_SINGLY && unknown.length > 0);
    const ids = new Set(inBulk ? [...unknown, ...(await takeUnknown(unasked))] : unknown);
    const singly = [...ids].filter((id) => !inBulk || id === eventId);
    const replies = await Promise.all([
      inBulk ? fetchFromState(source, eventId, ids) : [],
      ...singly.map((id) => fetchParsedEvent(source, id)),
    ]);
    const events = await verifyForRoom(
      source,
      replies.flat().filter(({ id }) => ids.has(id)),
    );
    fetched.push(events);
    wanted = inBulk ? [] : events.flatMap(({ pdu }) => authEventIds(pdu));
  }
  await storeOutliers(source, fetched.flat());
  return { eventId, ...difference };
}

/**
 * Streams /state and keeps only the wanted events, since the reply may be far larger than memory.
 */
async function fetchFromState(
  source: Source,
  eventId: EventId,
  wanted: ReadonlySet<EventId>,
): Promise<UnverifiedEvent[]> {
  const found = new Map<EventId, UnverifiedEvent>();
  let length = 0;
  for await (const { text } of streamState(source, eventId)) {
    for (const event of parseForRoom(source, parsePart(text))) {
      if (!wanted.has(event.id) || found.has(event.id)) continue;
      found.set(event.id, event);
      length += text.length;
    }
    if (length > ROOM_FEDERATION_LIMITS.replyBytes)
      throw new RemoteError(source.destination, "too-large");
  }
  return [...found.values()];
}
