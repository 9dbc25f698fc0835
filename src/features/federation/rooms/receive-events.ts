import { ROOM_FEDERATION_LIMITS } from "../../../platform/limits-rooms.ts";
import { sortTopologically } from "../../../protocol/event-order.ts";
import type { SignedEvent } from "../../../protocol/event-signing.ts";
import { prevEventIds } from "../../../protocol/events.ts";
import type { EventId } from "../../../protocol/identifiers.ts";
import { fetchMissingEvents } from "../../../remote/rooms.ts";
import { findGap } from "../../../store/gaps.ts";
import { writerFor } from "../../rooms/submit.ts";
import { type Claim, type Reception, toWire } from "../../rooms/write/remote/writes.ts";
import {
  fetchAuthEvents,
  fetchClaim,
  ignoreRefusal,
  type Source,
  verifyForRoom,
} from "./outliers.ts";

type Needs = Extract<Reception, { status: "needs" }>;

/**
 * Takes verified events from one server into a room, fetching what they rest on. All fetching
 * happens here in the Worker, so that no other server can hold up the room's queue.
 */
export class Receiver {
  readonly #source: Source;
  readonly #write: ReturnType<typeof writerFor>;
  #claimsLeft: number = ROOM_FEDERATION_LIMITS.claimsPerRequest;

  constructor(source: Source) {
    this.#source = source;
    this.#write = writerFor(source.server, source.roomId);
  }

  /** Receives events that the server sent of its own accord. */
  receive(events: readonly SignedEvent[]): Promise<Map<EventId, Reception>> {
    return this.#receiveAll(events, (event, needs) => this.#fillGap(event, needs));
  }

  /** Events that need nothing share commits. The first that does is settled before the rest retry. */
  async #receiveAll(
    events: readonly SignedEvent[],
    findParents: (event: SignedEvent, needs: Needs) => Promise<Claim[]>,
  ): Promise<Map<EventId, Reception>> {
    const fates = new Map<EventId, Reception>();
    const unique = [...new Map(events.map((event) => [event.id, event])).values()];
    let waiting = sortTopologically(unique, ({ pdu }) => prevEventIds(pdu));
    while (waiting.length > 0) {
      const tried = await Promise.all(
        waiting.map(async (event) => ({ event, reception: await this.#submit(event) })),
      );
      let first: { event: SignedEvent; needs: Needs } | undefined;
      for (const { event, reception } of tried) {
        if (reception.status !== "needs") fates.set(event.id, reception);
        else first ??= { event, needs: reception };
      }
      if (first) {
        const { event, needs } = first;
        const claims = needs.prevs.length > 0 ? await findParents(event, needs) : [];
        fates.set(event.id, await this.#settle(event, claims));
      }
      waiting = waiting.filter(({ id }) => !fates.has(id));
    }
    return fates;
  }

  #submit(event: SignedEvent, claims?: Claim[]): Promise<Reception> {
    return this.#write({ kind: "receive", event: toWire(event), claims, metered: false });
  }

  async #settle(event: SignedEvent, claims: Claim[]): Promise<Reception> {
    let reception = await this.#submit(event, claims);
    if (reception.status === "needs" && reception.prevs.length === 0) {
      await fetchAuthEvents(this.#source, event.id);
      reception = await this.#submit(event, claims);
    }
    return reception;
  }

  /**
   * A server must show us the parents of what it sends. Its word on the state is taken only for
   * their ancestors, or it could make up a parent and with it any state that it liked.
   */
  async #fillGap(event: SignedEvent, { prevs, extremities }: Needs): Promise<Claim[]> {
    const source = this.#source;
    const minDepth = (await source.server.db.run(findGap(source.roomId)))?.ceiling ?? 0;
    const asked = { earliest: extremities, latest: event.id, minDepth };
    const pdus = await fetchMissingEvents(source, asked).catch(ignoreRefusal);
    // Anything from before our last gap is history, and must not reach clients as news.
    const missing = (await verifyForRoom(source, pdus)).filter(
      ({ id, pdu }) => id !== event.id && (pdu.depth >= minDepth || prevs.includes(id)),
    );
    await this.#receiveAll(missing, (_, needs) => this.#claim(needs.prevs));
    return [];
  }

  async #claim(parents: readonly EventId[]): Promise<Claim[]> {
    const claims: Claim[] = [];
    for (const parent of parents) {
      if (this.#claimsLeft-- <= 0) break;
      claims.push(...[await fetchClaim(this.#source, parent).catch(ignoreRefusal)].flat());
    }
    return claims;
  }
}
