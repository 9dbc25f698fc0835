// Walks a room's graph backwards, through D1 and the segments, for /backfill and /get_missing_events.
import { type Pdu, prevEventIds } from "../../protocol/events.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import type { Database } from "../../store/database/database.ts";
import {
  type EventRef,
  type HistoryNode,
  listAncestors,
  type Walk,
} from "../../store/federation/served-events.ts";
import { keyOfRoom } from "../../store/room/commit.ts";
import { readSegment } from "../../store/segments/read.ts";
import { type Located, locateIds } from "../../store/segments/segments.ts";

/** A walk ends short once it holds this many events, which only a graph made to be costly causes. */
const MOST_NODES = 5000;
/** How many parents one call to D1 looks up before the walk has come to them. */
const PARENTS_READ_AHEAD = 100;

/** The part of the graph that one walk has read. */
class Ancestry {
  readonly #db: Database;
  readonly #roomId: RoomId;
  readonly #walk: Walk;
  readonly #nodes = new Map<EventId, HistoryNode>();
  /** The IDs that D1 has been asked for, and where it said that those which have moved may be. */
  readonly #asked: Set<EventId>;
  readonly #located: Located<EventId>[] = [];
  readonly #foldersRead = new Set<string>();

  constructor(db: Database, roomId: RoomId, walk: Walk) {
    this.#db = db;
    this.#roomId = roomId;
    this.#walk = walk;
    this.#asked = new Set(walk.stops);
  }

  get isFull(): boolean {
    return this.#nodes.size > MOST_NODES;
  }

  /** Those of these events that have a place in the room's graph. */
  async find(ids: readonly EventId[]): Promise<HistoryNode[]> {
    const isNew = (id: EventId): boolean => !this.#nodes.has(id) && !this.#asked.has(id);
    if (ids.some(isNew)) {
      const ahead = this.#nodes.values().flatMap(({ parents }) => parents.filter(isNew));
      await this.#ask([...new Set([...ids.filter(isNew), ...ahead.take(PARENTS_READ_AHEAD)])]);
    }
    for (const { wanted, segment } of this.#located) {
      if (ids.includes(wanted) && !this.#nodes.has(wanted)) await this.#read(segment.folder);
    }
    return ids.flatMap((id) => this.#nodes.get(id) ?? []);
  }

  async #ask(from: readonly EventId[]): Promise<void> {
    const [nodes, located] = await this.#db.batch([
      listAncestors(this.#roomId, { ...this.#walk, from }),
      locateIds(from, keyOfRoom(this.#roomId)),
    ]);
    for (const id of from) this.#asked.add(id);
    for (const node of nodes) this.#nodes.set(node.id, node);
    this.#located.push(...located);
  }

  /** A stale copy will do, since an event's depth and parents never change. */
  async #read(folder: string): Promise<void> {
    if (this.#foldersRead.has(folder)) return;
    this.#foldersRead.add(folder);
    for (const event of await readSegment(this.#db.bucket, { folder })) {
      if (event.state_base === null) continue;
      const pdu = JSON.parse(event.json) as Pdu;
      const { event_key: key, event_id: id } = event;
      this.#nodes.set(id, { key, id, depth: pdu.depth, parents: prevEventIds(pdu) });
    }
  }
}

/** Yields some events and their ancestors by `prev_events`, deepest first. */
export async function* walkHistory(
  db: Database,
  roomId: RoomId,
  walk: Walk,
): AsyncGenerator<EventRef> {
  const ancestry = new Ancestry(db, roomId, walk);
  const reached = new Set(walk.stops);
  const queue: HistoryNode[] = [];
  let next = walk.from;
  for (let count = 0; count < walk.limit && !ancestry.isFull; count++) {
    const fresh = [...new Set(next).difference(reached)];
    for (const id of fresh) reached.add(id);
    queue.push(...(await ancestry.find(fresh)));
    const deepest = queue.sort((a, b) => b.depth - a.depth).shift();
    if (!deepest || deepest.depth < walk.minDepth) return;
    yield deepest;
    next = deepest.parents;
  }
}
