import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { essentialsOf } from "../../protocol/authorisation/essentials.ts";
import { type MatrixError, matrixError } from "../../protocol/errors.ts";
import type { Pdu } from "../../protocol/events.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { reachableFrom } from "../../protocol/state-resolution/index.ts";
import type { Database } from "../../store/database/database.ts";
import { EVENTS_PER_CALL, pagesOf } from "../../store/database/in-pages.ts";
import type { Slot } from "../../store/room/commit.ts";
import {
  type AuthNode,
  findEventsWithin,
  findGraphEvents,
  type GraphEvent,
  listAuthGraph,
} from "../../store/room/event-graph.ts";
import { parsePdu } from "../../store/room/events.ts";
import {
  findWaitingRedactions,
  type WaitingRedaction,
} from "../../store/room/waiting-redactions.ts";
import { SegmentUnreadable } from "../../store/segments/read.ts";
import type { FoundEvent } from "../../store/segments/recall.ts";

/** Reading a node costs a few rows, and one more for each of its auth events. */
const AUTH_NODES_PER_CALL = 2000;

/** About what one commit may hold for state resolution: some 20,000 ordinary member events. */
const RESOLUTION_BYTES = 40_000_000;
/** Roughly the bytes of memory that a parsed value takes beyond its text. */
const VALUE_BYTES = 32;

/**
 * A write cannot go on. It is no `MatrixError`, because the write may have changed the room already,
 * so the whole commit must be given up.
 */
export class WriteAbandoned extends Error {
  readonly reason: MatrixError;

  constructor(reason: MatrixError) {
    super(reason.message);
    this.reason = reason;
  }
}

/** An event whose PDU may have only what `essentialsOf` keeps. */
type EssentialEvent = Omit<GraphEvent, "state">;

/** The part of the room's event graph that one commit has loaded or added, by event ID. */
export class EventGraph {
  readonly #db: Database;
  readonly #roomId: RoomId;
  readonly #events = new Map<EventId, GraphEvent | null>();
  /** Why each of some moved events could not be read. Only a write that uses one fails. */
  readonly #failures = new Map<EventId, MatrixError>();
  readonly #authNodes = new Map<EventId, AuthNode | null>();
  readonly #essentials = new Map<EventId, EssentialEvent | null>();
  #resolutionBytes = 0;
  /** The redactions that wait for any of the events that were looked up and not found. */
  readonly waitingRedactions: WaitingRedaction[] = [];

  constructor(db: Database, roomId: RoomId) {
    this.#db = db;
    this.#roomId = roomId;
  }

  async load(ids: readonly EventId[]): Promise<void> {
    const missing = [...new Set(ids)].filter((id) => !this.#events.has(id));
    for (const page of pagesOf(missing, EVENTS_PER_CALL)) {
      const [found, waiting] = await this.#db.batch([
        findGraphEvents(page),
        findWaitingRedactions(this.#roomId, page),
      ]);
      for (const id of page) this.#events.set(id, null);
      for (const event of found) {
        if ("failure" in event) this.#failures.set(event.id, event.failure);
        else this.add(event);
      }
      this.waitingRedactions.push(...waiting);
    }
  }

  /**
   * Loads events with only the fields that state resolution needs, leaving out any that we lack.
   */
  async loadEssentials(ids: readonly EventId[]): Promise<EssentialEvent[]> {
    const roomId = this.#roomId;
    const missing = [...new Set(ids)].filter(
      (id) => !this.#events.has(id) && !this.#essentials.has(id),
    );
    for (let page of pagesOf(missing, EVENTS_PER_CALL)) {
      while (page.length > 0) {
        const rows = await this.#db.run(findEventsWithin(roomId, page, PAGE_LIMITS.bytes));
        for (const id of page) this.#essentials.set(id, null);
        for (const { key, id, outcome, json } of rows) {
          if (json === null) continue;
          const pdu = this.#charge(essentialsOf(parsePdu(json)));
          this.#essentials.set(id, { key, id, roomId, outcome, pdu });
        }
        page = rows.flatMap(({ id, fits }) => (fits ? [] : id));
      }
    }
    return ids.flatMap(
      (id) => (this.#events.has(id) ? this.find(id) : this.#essentials.get(id)) ?? [],
    );
  }

  #charge<Held extends object>(held: Held): Held {
    const text = JSON.stringify(held);
    this.#resolutionBytes += text.length + VALUE_BYTES * (text.match(/[,[{]/g)?.length ?? 0);
    if (this.#resolutionBytes > RESOLUTION_BYTES) {
      const problem = "The room's branches differ by too much to resolve";
      throw new WriteAbandoned(matrixError(413, "M_TOO_LARGE", problem));
    }
    return held;
  }

  /** Loads these state events and their auth chains, leaving out any that D1 lacks. */
  async loadAuthGraph(ids: readonly EventId[]): Promise<AuthNode[]> {
    const nodes = this.#authNodes;
    for (;;) {
      const chain = [...reachableFrom(ids, (id) => nodes.get(id)?.authIds ?? [])];
      const missing = chain.filter((id) => !nodes.has(id)).slice(0, AUTH_NODES_PER_CALL);
      if (missing.length === 0) return chain.flatMap((id) => nodes.get(id) ?? []);
      const found = await this.#db.run(listAuthGraph(missing, AUTH_NODES_PER_CALL));
      for (const id of missing) nodes.set(id, null);
      for (const node of found) nodes.set(node.id, this.#charge(node));
    }
  }

  add(event: GraphEvent): void {
    this.#events.set(event.id, event);
  }

  /** The copy in a segment, if the event has been loaded from one. */
  movedCopyOf(id: EventId): FoundEvent | undefined {
    return this.#events.get(id)?.moved;
  }

  replacePdu(id: EventId, pdu: Pdu): void {
    const event = this.#events.get(id);
    if (event) this.add({ ...event, pdu });
  }

  /** Whether a loaded ID leads to a segment that is missing or damaged. */
  isLost(id: EventId): boolean {
    return this.#failures.get(id) instanceof SegmentUnreadable;
  }

  /** The row with this ID, which may be out of band or in another room. */
  findRow(id: EventId): GraphEvent | undefined {
    const failure = this.#failures.get(id);
    if (failure) throw new WriteAbandoned(failure);
    const event = this.#events.get(id);
    if (event === undefined) throw new Error("An event was read before it was loaded");
    return event ?? undefined;
  }

  /** An event that has been through the auth checks, in this room or another. */
  findAnywhere(id: EventId): GraphEvent | undefined {
    const event = this.findRow(id);
    return event?.outcome === "out-of-band" ? undefined : event;
  }

  find(id: EventId): GraphEvent | undefined {
    const event = this.findAnywhere(id);
    return event?.roomId === this.#roomId ? event : undefined;
  }

  /** In versions 1 and 2 a server chooses its events' IDs, and could use one in two rooms. */
  isElsewhere(id: EventId): boolean {
    return (this.findRow(id)?.roomId ?? this.#roomId) !== this.#roomId;
  }

  keyOf(id: EventId): Slot | undefined {
    return this.findRow(id)?.key;
  }
}
