// The one write that deletes events from D1 and puts their segments into use.
import { randomToken } from "../../platform/random.ts";
import { each, guard, inChunks, type Query, type Sql, sql, together } from "../database/sql.ts";
import { isCountedMessage } from "../moderation/message-counts.ts";
import { ANY_KIND, KINDS, NOTIFICATIONS_EXAMINED } from "../push/notifications.ts";
import { deleteEventJson, repack } from "../room/event-json.ts";
import type { MovedEvent } from "../segments/format.ts";
import {
  deleteLocators,
  deleteSegments,
  type Locator,
  locatorsIn,
  retireFolders,
} from "../segments/retirement.ts";
import { guardSegments, hasJson, type Segment } from "../segments/segments.ts";
import { guardLastSegmentKey, markLastSegmentKey } from "../segments/write.ts";
import { FINGERPRINT, HAS_TIMELINE, type ReadEvent, recalledFrom } from "./movable-events.ts";

/** More than one move leaves behind. */
const NOTIFICATIONS_PER_MOVE = 1000;
const ROWS_PACKED_PER_STEP = 500;

/** A segment whose object is in R2, and which is not yet in use. */
export interface NewSegment extends Omit<Segment, "events" | "messages"> {
  events: MovedEvent[];
  bytes: number;
  md5: string;
}

/** A change to one room's segments. */
export interface Move {
  roomKey: number;
  /** The events that leave D1. */
  taken: ReadEvent[];
  /** The segment that is rewritten, the events that it held, and the keys of those that were recalled. */
  replaced?: { segment: Segment; events: MovedEvent[]; recalledKeys: number[] };
  written: NewSegment[];
}

const hasChild = (relType: string): Sql => sql`EXISTS (
  SELECT 1 FROM relations INDEXED BY relations_by_parent
  WHERE room_key = e.room_key AND parent_id = e.event_id AND rel_type = ${relType})`;

/**
 * Holds for a row `e` and its relation `own` if no chain of relations has the reaction and more than
 * its parent. A parent that is still to come out of a gap may turn out to be a child.
 */
const IS_LONE_REACTION = sql`(e.type = 'm.reaction' AND own.rel_type = 'm.annotation'
  AND NOT EXISTS (SELECT 1 FROM relations WHERE room_key = e.room_key AND parent_id = e.event_id)
  AND NOT EXISTS (
    SELECT 1 FROM events AS parent CROSS JOIN relations USING (event_key)
    WHERE parent.event_id = own.parent_id)
  AND NOT EXISTS (SELECT 1 FROM gaps WHERE room_key = e.room_key AND position <= e.position))`;

/** Holds for a row `e` of the events table that queries must find in D1, notifications apart. */
const NEEDS_STUB = sql`(e.contains_url OR e.follows_gap
  OR EXISTS (SELECT 1 FROM relations AS own WHERE event_key = e.event_key AND NOT ${IS_LONE_REACTION})
  OR ${hasChild("m.thread")}
  OR (e.redacted_by IS NOT NULL OR e.position IS NULL) AND ${hasChild("m.replace")}
  OR EXISTS (SELECT 1 FROM reports WHERE event_key = e.event_key))`;

const NOTIFIES = sql`EXISTS (
  SELECT 1 FROM notifications AS n
  WHERE n.room_key = e.room_key AND ${ANY_KIND} AND n.position = e.event_key)`;

/** Fails the batch unless all that the move was planned from is as it was read. */
const guardMove = ({ roomKey, taken, replaced }: Move): Query<unknown> =>
  together([
    guard(sql`EXISTS (SELECT 1 FROM rooms WHERE room_key = ${roomKey} AND ${HAS_TIMELINE})`),
    inChunks(
      taken.map(({ event, fingerprint }) => ({ key: event.event_key, fingerprint })),
      (rows) => sql`
        INSERT INTO stale SELECT 1 FROM ${rows} WHERE value ->> 'fingerprint' IS NOT (
          SELECT ${FINGERPRINT} || '' FROM events AS e WHERE e.event_key = value ->> 'key')`,
    ),
    ...(replaced
      ? [
          guard(sql`(SELECT count(*) FROM ${recalledFrom(replaced.segment)})
            = ${replaced.recalledKeys.length}`),
        ]
      : []),
  ]);

const nameOf = ({ locator, segmentKey }: Locator): string => `${locator} ${segmentKey}`;

function without(locators: readonly Locator[], others: readonly Locator[]): Locator[] {
  const names = new Set(others.map(nameOf));
  return locators.filter((locator) => !names.has(nameOf(locator)));
}

function rowOf({ events, ...segment }: NewSegment): object {
  const keys = events.map(({ event_key }) => event_key);
  const times = events.map(({ sent_at }) => sent_at);
  return {
    ...segment,
    firstKey: Math.min(...keys),
    lastKey: Math.max(...keys),
    earliestAt: Math.min(...times),
    latestAt: Math.max(...times),
    events: events.length,
    messages: events.filter(({ position }) => position !== null).length,
    searchable: events.filter(({ type }) => type === "m.room.message").length,
    unredacted: events.filter(isCountedMessage).length,
  };
}

/** A new version of a segment has no new events, so what retention has done with it still holds. */
const putSegments = (segments: readonly NewSegment[]): Query<unknown> =>
  sql`REPLACE INTO segments (segment_key, room_key, folder,
        first_position, first_offset, last_position, last_offset,
        first_key, last_key, earliest_at, latest_at,
        events, messages, searchable, unredacted, bytes, md5, expired_to)
      SELECT value ->> 'key', value ->> 'roomKey', value ->> 'folder',
        value ->> '$.first.position', value ->> '$.first.offset',
        value ->> '$.last.position', value ->> '$.last.offset',
        value ->> 'firstKey', value ->> 'lastKey', value ->> 'earliestAt', value ->> 'latestAt',
        value ->> 'events', value ->> 'messages', value ->> 'searchable', value ->> 'unredacted',
        value ->> 'bytes',
        value ->> 'md5',
        coalesce((SELECT expired_to FROM segments WHERE segment_key = value ->> 'key'), 0)
      FROM ${each(segments.map(rowOf))}`.changes();

/**
 * Applies moves in different rooms. `lastSegmentKey` is the one after which their new segments were
 * numbered. The deletions come first, since a full database takes no other write before one.
 */
export function applyMoves(moves: readonly Move[], lastSegmentKey: number): Query<unknown> {
  const written = moves.flatMap((move) => move.written);
  const replaced = moves.flatMap((move) => move.replaced ?? []);
  const oldSegments = replaced.map(({ segment }) => segment);
  const oldLocators = replaced.flatMap(({ segment, events }) => locatorsIn(segment.key, events));
  const newLocators = written.flatMap(({ key, events }) => locatorsIn(key, events));
  const keysOf = (keys: readonly number[]): Sql => sql`SELECT value FROM ${each(keys)}`;
  const held = written.flatMap(({ events }) => events.map(({ event_key }) => event_key));
  return together([
    guardLastSegmentKey(lastSegmentKey),
    guardSegments(oldSegments),
    ...moves.map(guardMove),
    deleteEventJson(
      keysOf(moves.flatMap(({ taken }) => taken.map(({ event }) => event.event_key))),
    ),
    sql`DELETE FROM events AS e
        WHERE event_key IN (${keysOf(held)}) AND NOT ${NOTIFIES} AND NOT ${NEEDS_STUB}`.changes(),
    sql`DELETE FROM recalled_events
        WHERE event_key IN (${keysOf(replaced.flatMap(({ recalledKeys }) => recalledKeys))})`.changes(),
    deleteLocators(without(oldLocators, newLocators)),
    deleteSegments(oldSegments.filter((old) => !written.some(({ key }) => key === old.key))),
    putSegments(written),
    inChunks(
      without(newLocators, oldLocators),
      (rows) => sql`INSERT OR IGNORE INTO segment_locators (locator, segment_key)
                    SELECT value ->> 'locator', value ->> 'segmentKey' FROM ${rows}`,
    ),
    retireFolders(
      oldSegments.map(({ folder }) => folder),
      Date.now(),
    ),
    markLastSegmentKey(Math.max(lastSegmentKey, ...written.map(({ key }) => key))),
    // A commit that was built on one of the deleted rows then fails, and is built again.
    sql`UPDATE rooms SET revision = ${randomToken(9)}
        WHERE room_key IN (${keysOf(moves.map(({ roomKey }) => roomKey))})`.changes(),
  ]);
}

/**
 * Follows a move. It deletes the notifications of the room's moved events that no unread count will
 * examine again, and their stubs. Upkeep deletes notifications too, so it also checks the stubs that
 * the room's last moves left.
 */
export function deleteSpareStubs({ roomKey, taken }: Move): Query<unknown> {
  const keys = taken.map(({ event }) => event.event_key);
  const upTo = Math.max(...keys);
  const previous = sql`SELECT event_key FROM events INDEXED BY events_in_history
    WHERE room_key = ${roomKey} AND position < ${Math.min(...keys)}
    ORDER BY position DESC, backfill_offset DESC LIMIT ${2 * NOTIFICATIONS_EXAMINED}`;
  const ofKind = (row: Sql): Sql => sql`${row}.room_key = ${roomKey}
    AND ${row}.in_thread = kind.in_thread AND ${row}.highlights_anyone = kind.highlights_anyone`;
  const buried = sql`
    SELECT buried.position FROM ${KINDS} CROSS JOIN notifications AS buried
      ON ${ofKind(sql`buried`)} AND buried.position <= min(${upTo}, (
        SELECT position FROM notifications AS later WHERE ${ofKind(sql`later`)}
        ORDER BY position DESC LIMIT 1 OFFSET ${NOTIFICATIONS_EXAMINED}))
    WHERE NOT ${hasJson(sql`buried.position`)} LIMIT ${NOTIFICATIONS_PER_MOVE}`;
  return together([
    sql`DELETE FROM events AS e WHERE event_key IN (${buried}) AND NOT ${NEEDS_STUB}`.changes(),
    sql`DELETE FROM notifications AS n
        WHERE n.room_key = ${roomKey} AND ${ANY_KIND} AND n.position IN (${buried})`.changes(),
    sql`DELETE FROM events AS e WHERE event_key IN (${previous})
          AND NOT (${hasJson(sql`e.event_key`)} OR ${NOTIFIES} OR ${NEEDS_STUB})`.changes(),
  ]);
}

/** Packs the next rows that moves have left in pages that are half empty, up to a key. */
export function packRemainingRows(after: number, upTo: number): Query<unknown> {
  const end = sql`coalesce((
    SELECT event_key FROM events WHERE event_key > ${after} AND event_key <= ${upTo}
    ORDER BY event_key LIMIT 1 OFFSET ${ROWS_PACKED_PER_STEP}), ${upTo})`;
  const isNext = sql`event_key > ${after} AND event_key <= (SELECT packed_to FROM history_mover)`;
  return together([
    sql`UPDATE history_mover SET packed_to = ${end}`.changes(),
    repack(sql`events`, isNext),
    repack(sql`event_json`, isNext),
  ]);
}
