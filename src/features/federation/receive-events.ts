import { writerFor } from "../../core/room/submit.ts";
import { type ClaimedState, type Reception, toWire } from "../../core/room/writes.ts";
import { ROOM_FEDERATION_LIMITS } from "../../platform/limits/federation.ts";
import { sortTopologically } from "../../protocol/event-order.ts";
import type { SignedEvent } from "../../protocol/event-signing.ts";
import { authEventIds, prevEventIds, stickyMsLeft } from "../../protocol/events.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import type { UnverifiedEvent } from "../../protocol/pdu-checks.ts";
import { fetchMissingEvents } from "../../remote/rooms.ts";
import { listUnknownEvents, listEventsLackingState } from "../../store/room/event-graph.ts";
import { findGap, findGapBeforeJoin, predates } from "../../store/timeline/gaps.ts";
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

type Needs = Extract<Reception, { status: "needs" }>;

/** Synapse gives at most 20 missing events, however many are asked for. */
const SHORTEST_FULL_REPLY = 20;
/**
 * How many rounds submit all the waiting events together. Later rounds submit one at a time, so
 * that the cost is not quadratic.
 */
const ROUNDS_TOGETHER = 3;
/** Once a transaction has made us fetch this many missing events, we ask for no more. */
const MAX_MISSING_EVENTS = 4 * ROOM_FEDERATION_LIMITS.missingEvents;

/**
 * Takes verified events from one server into a room, fetching any missing `prev_events`, auth
 * events and state. All fetching happens here in the Worker, so that no other server can hold up
 * the room's queue.
 */
export class EventReceiver {
  readonly #source: Source;
  readonly #write: ReturnType<typeof writerFor>;
  #statesLeft: number = ROOM_FEDERATION_LIMITS.claimedStatesPerRequest;
  #missingLeft = MAX_MISSING_EVENTS;

  constructor(source: Source) {
    this.#source = source;
    this.#write = writerFor(source.server, source.roomId);
  }

  /**
   * Receives events that the server pushed to us in a transaction, and will not send again. If they
   * need more than we will fetch, the last has an allowance of its own. The others then lie in the
   * gap before it, where backfill finds them.
   */
  async receive(events: readonly SignedEvent[]): Promise<Map<EventId, Reception>> {
    const outcomes = await this.#receivePushed(events);
    if (this.#statesLeft > 0 && this.#missingLeft > 0) return outcomes;
    const left = events.filter(({ id }) => outcomes.get(id)?.status === "needs");
    const last = await new EventReceiver(this.#source).#receivePushed(left.slice(-1));
    return new Map([...outcomes, ...last]);
  }

  #receivePushed(events: readonly SignedEvent[]): Promise<Map<EventId, Reception>> {
    return this.#receiveAll(events, (event, needs) => this.#fillGap(event, needs));
  }

  /**
   * Submits events in topological order, so that those which lack nothing share commits. What the
   * first of the others lacks is fetched, and then the rest are submitted again.
   */
  async #receiveAll(
    events: readonly SignedEvent[],
    findParents: (event: SignedEvent, needs: Needs) => Promise<ClaimedState[]>,
  ): Promise<Map<EventId, Reception>> {
    const outcomes = new Map<EventId, Reception>();
    const unique = [...new Map(events.map((event) => [event.id, event])).values()];
    let waiting = sortTopologically(unique, ({ pdu }) => prevEventIds(pdu));
    for (let round = 0; waiting.length > 0; round++) {
      const due = round < ROUNDS_TOGETHER ? waiting : waiting.slice(0, 1);
      const tried = await Promise.all(
        due.map(async (event) => ({ event, reception: await this.#submit(event) })),
      );
      let first: { event: SignedEvent; needs: Needs } | undefined;
      for (const { event, reception } of tried) {
        if (reception.status !== "needs") outcomes.set(event.id, reception);
        else first ??= { event, needs: reception };
      }
      if (first) {
        const { event, needs } = first;
        const claims = needs.prevs.length > 0 ? await findParents(event, needs) : [];
        outcomes.set(event.id, await this.#submitWithAuthEvents(event, claims));
      }
      waiting = waiting.filter(({ id }) => !outcomes.has(id));
    }
    return outcomes;
  }

  #submit(event: SignedEvent, claims?: ClaimedState[]): Promise<Reception> {
    return this.#write({ kind: "receive", event: toWire(event), claims, rateLimited: false });
  }

  async #submitWithAuthEvents(event: SignedEvent, claims: ClaimedState[]): Promise<Reception> {
    let reception = await this.#submit(event, claims);
    if (reception.status === "needs" && reception.prevs.length === 0) {
      await fetchAuthEvents(this.#source, event.id);
      reception = await this.#submit(event, claims);
    }
    return reception;
  }

  /**
   * Fetches an event's missing parents with /get_missing_events, and returns the remote states that
   * the event needs. The sender must supply the parents, unless we already know that they lie in a
   * gap. An event from before our join is left for backfill, and so are old ancestors: they must
   * not reach clients as new. An event that is merely older than a later gap is taken, since it may
   * be on another branch, where backfill would never find it.
   */
  async #fillGap(event: SignedEvent, needs: Needs): Promise<ClaimedState[]> {
    const source = this.#source;
    const [gap, beforeJoin] = await source.server.db.batch([
      findGap(source.roomId),
      findGapBeforeJoin(source.roomId),
    ]);
    if (predates(event, beforeJoin)) {
      if (stickyMsLeft(event.pdu) === 0) return [];
      // As an outlier, a sticky event reaches clients without a place in the timeline.
      if (needs.auth.length > 0) await fetchAuthEvents(source, event.id);
      await storeOutliers(source, [event]);
      return [];
    }
    const inGap = needs.prevs.filter((id) => gap?.frontier.includes(id));
    const prevs = needs.prevs.filter((id) => !inGap.includes(id));
    if (prevs.length === 0 || this.#missingLeft <= 0) return this.#fetchStates(inGap);

    const fetched = await this.#fetchMissing(event, { ...needs, prevs });
    const isOld = (each: UnverifiedEvent): boolean =>
      predates(each, gap) || predates(each, beforeJoin);
    const recent = fetched.filter(
      (each) => each.id !== event.id && (prevs.includes(each.id) || !isOld(each)),
    );
    this.#missingLeft -= recent.length;
    const missing = await verifyForRoom(source, recent);
    await this.#receiveAll(missing, (each, lacks) => this.#fetchStatesBefore(each, lacks));
    const claims = await this.#fetchStates(inGap);
    const isSupplied = prevs.every((id) => recent.some((each) => each.id === id));
    return isSupplied
      ? [...claims, ...(await this.#fetchStatesAtBadParents(event, prevs))]
      : claims;
  }

  /**
   * Fetches the state at parents that the server supplied but that we could not add to the
   * timeline, because they were unverifiable or failed auth against a remote state. That is no
   * fault of the event, which then follows a gap. A server may refuse to give the state at an event
   * that it rejected, in which case the state at the event itself is used.
   */
  async #fetchStatesAtBadParents(
    event: SignedEvent,
    supplied: readonly EventId[],
  ): Promise<ClaimedState[]> {
    const { server, roomId } = this.#source;
    const lacking = await server.db.run(listEventsLackingState(roomId, supplied));
    if (lacking.length === 0) return [];
    // An event whose own auth events cannot be fetched fails whatever the state, so none is
    // fetched.
    const lacksAuth = async (): Promise<boolean> =>
      (await server.db.run(listUnknownEvents(roomId, authEventIds(event.pdu)))).length > 0;
    if (await lacksAuth()) {
      await fetchAuthEvents(this.#source, event.id);
      if (await lacksAuth()) return [];
    }
    const claims = await this.#fetchStates(lacking);
    return claims.length < lacking.length ? this.#fetchStates([event.id]) : claims;
  }

  /**
   * Calls /get_missing_events. One long branch can fill the reply, so any parents left out of a
   * full reply are fetched singly.
   */
  async #fetchMissing(
    event: SignedEvent,
    { prevs, extremities }: Needs,
  ): Promise<UnverifiedEvent[]> {
    const source = this.#source;
    const asked = { earliest: extremities, latest: event.id };
    const pdus = await fetchMissingEvents(source, asked).catch(ignoreRefusal);
    const events = parseForRoom(source, pdus);
    if (pdus.length < SHORTEST_FULL_REPLY) return events;
    const omitted = prevs.filter((id) => !events.some((each) => each.id === id));
    const singles = await Promise.all(omitted.map((id) => fetchParsedEvent(source, id)));
    return [...events, ...singles.flat()];
  }

  /**
   * Fetches the state at a missing event's parents. A server that has just joined has nothing from
   * before its join, so for a join event the state at the join itself is the fallback.
   */
  async #fetchStatesBefore({ id, pdu }: SignedEvent, { prevs }: Needs): Promise<ClaimedState[]> {
    const claims = await this.#fetchStates(prevs);
    const isJoin = pdu.type === "m.room.member" && pdu.content.membership === "join";
    return isJoin && claims.length < prevs.length ? this.#fetchStates([id]) : claims;
  }

  async #fetchStates(parents: readonly EventId[]): Promise<ClaimedState[]> {
    const claims: ClaimedState[] = [];
    for (const parent of parents) {
      if (this.#statesLeft-- <= 0) break;
      claims.push(...[await fetchClaimedState(this.#source, parent).catch(ignoreRefusal)].flat());
    }
    return claims;
  }
}
