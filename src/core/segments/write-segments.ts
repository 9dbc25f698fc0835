// Prepares a move: reads its events, writes their segments to R2, and reads those back. Nothing in
// D1 changes until the caller applies it.
import { SEGMENT_LIMITS } from "../../platform/limits/segments.ts";
import { FOREVER } from "../../store/database/stream.ts";
import {
  findNeighbours,
  type ReadEvent,
  readRecalled,
  readRun,
  type Run,
} from "../../store/operations/movable-events.ts";
import type { Move, NewSegment } from "../../store/operations/segment-writes.ts";
import type { MovedEvent } from "../../store/segments/format.ts";
import { ignoreUnreadable, readSegment } from "../../store/segments/read.ts";
import type { Place, Segment } from "../../store/segments/segments.ts";
import { type Mover, writeContents } from "../../store/segments/write.ts";

/** A segment that is to be rewritten, with what it holds. */
interface Base {
  segment: Segment;
  events: MovedEvent[];
}

type Part = Pick<NewSegment, "first" | "last" | "events">;

const compare = (a: Place, b: Place): number => a.position - b.position || a.offset - b.offset;

const placeOf = ({ position, backfill_offset, event_key }: MovedEvent): Place => ({
  position: position ?? event_key,
  offset: backfill_offset ?? 0,
});

/** A backfilled event that has since been erased has only its key, which may lie outside its segment. */
function placeWithin({ first, last }: Segment, event: MovedEvent): Place {
  const place = placeOf(event);
  if (compare(place, first) < 0) return first;
  return compare(place, last) > 0 ? last : place;
}

/** Cuts events into segments. Events with one place stay together, so that no ranges overlap. */
function cut(placed: readonly { event: MovedEvent; place: Place }[]): Part[] {
  const parts: Part[] = [];
  let length = 0;
  for (const { event, place } of placed.toSorted((a, b) => compare(a.place, b.place))) {
    let part = parts.at(-1);
    const isFull =
      (part?.events.length ?? 0) >= SEGMENT_LIMITS.events || length >= SEGMENT_LIMITS.jsonLength;
    if (!part || (isFull && compare(place, part.last) > 0)) {
      part = { first: place, last: place, events: [] };
      parts.push(part);
      length = 0;
    }
    part.last = place;
    part.events.push(event);
    length += event.json.length;
  }
  return parts;
}

/** Merges a segment, its recalled events and events that are new to it. Any may be absent. */
async function merge(
  mover: Mover,
  roomKey: number,
  base: Base | undefined,
  added: readonly ReadEvent[],
): Promise<Move> {
  const { keys: recalledKeys, returning } = base
    ? await mover.db.run(readRecalled(base.segment))
    : { keys: [], returning: [] };
  const kept = [
    ...(base?.events.filter(({ event_key }) => !recalledKeys.includes(event_key)) ?? []),
    ...returning.map(({ event }) => event),
  ];
  const parts = cut([
    ...(base ? kept.map((event) => ({ event, place: placeWithin(base.segment, event) })) : []),
    ...added.map(({ event }) => ({ event, place: placeOf(event) })),
  ]);
  // Search and retention go through segments by key, so one that gains an event takes a new key.
  const heir = parts.find(({ events }) => events.every((event) => kept.includes(event)));
  const written = await Promise.all(
    parts.map(async (part) => {
      const key = base && part === heir ? base.segment.key : mover.takeSegmentKey();
      return {
        ...part,
        key,
        roomKey,
        ...(await writeContents(mover, key, { events: part.events })),
      };
    }),
  );
  const replaced = base && { ...base, recalledKeys };
  return { roomKey, taken: [...returning, ...added], replaced, written };
}

async function readBase({ bucket }: Mover, segment: Segment): Promise<Base | undefined> {
  const events = await readSegment(bucket, segment).catch(ignoreUnreadable);
  return events && { segment, events };
}

/** Takes a segment's recalled events back. Undefined if the segment is missing or damaged. */
export async function prepareRewrite(mover: Mover, segment: Segment): Promise<Move | undefined> {
  const base = await readBase(mover, segment);
  return base && merge(mover, segment.roomKey, base, []);
}

/**
 * Moves a run of a room's events. They join the segment whose range they begin in, or else a small
 * one just before them, so that a quiet room does not have a segment for each message. Undefined if
 * nothing can move.
 */
export async function prepareMove(
  mover: Mover,
  run: Omit<Run, "after" | "before">,
): Promise<Move | undefined> {
  const { oldest } = run;
  const { before, after } = await mover.db.run(findNeighbours(oldest.roomKey, oldest));
  const isInside = before !== undefined && compare(oldest, before.last) <= 0;
  const joins = before && (isInside || before.events < SEGMENT_LIMITS.events / 2);
  const base = joins ? await readBase(mover, before) : undefined;
  if (isInside && !base) return undefined;
  const added = await mover.db.run(
    readRun({
      ...run,
      after: base?.segment.first ?? before?.last ?? { position: -FOREVER, offset: 0 },
      before: after?.first ?? { position: FOREVER, offset: 0 },
    }),
  );
  return added.length > 0 ? merge(mover, oldest.roomKey, base, added) : undefined;
}
