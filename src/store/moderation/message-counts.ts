// How many messages an admin's action would lose. A count stops once it has read enough events.
import type { RoomId } from "../../protocol/identifiers.ts";
import { joined, type Query, type Sql, sql, together } from "../database/sql.ts";
import { positionAt } from "../database/stream-marks.ts";
import { keyOfRoom } from "../room/commit.ts";
import type { MovedEvent } from "../segments/format.ts";
import { hasJson } from "../segments/segments.ts";

/** The most events and segments that a count examines. Each event costs four rows read. */
const MAX_EVENTS_COUNTED = 8000;
const MAX_SEGMENTS_COUNTED = 4000;

const MESSAGE_TYPES = ["m.room.message", "m.room.encrypted", "m.sticker"];

export const isCountedMessage = ({ type, position, redacted_by }: MovedEvent): boolean =>
  position !== null && redacted_by === null && MESSAGE_TYPES.includes(type);

export interface MessageCount {
  messages: number;
  /** The count was stopped, so there may be more. */
  isPartial: boolean;
}

/**
 * Adds the messages that are in D1 alone to those of some segments. `isWhole` holds for a segment
 * whose messages all count, and any other makes the count partial.
 */
function countMessages(events: Sql, segments: { where: Sql; isWhole: Sql }): Query<MessageCount> {
  type Row = { messages: number; isPartial: number };
  return together([
    sql`SELECT count(*) = ${MAX_EVENTS_COUNTED} AS isPartial,
          total(position IS NOT NULL AND redacted_by IS NULL
            AND e.type IN (${joined(MESSAGE_TYPES.map((type) => sql`${type}`))})
            AND ${hasJson(sql`e.event_key`)}
            AND NOT EXISTS (SELECT 1 FROM recalled_events WHERE event_key = e.event_key)) AS messages
        FROM (SELECT event_key, type, position, redacted_by FROM events WHERE ${events}
              LIMIT ${MAX_EVENTS_COUNTED}) AS e`.all<Row>(),
    sql`SELECT count(*) = ${MAX_SEGMENTS_COUNTED} OR total(NOT is_whole) > 0 AS isPartial,
          total(unredacted * is_whole) AS messages
        FROM (SELECT unredacted, ${segments.isWhole} AS is_whole FROM segments WHERE ${segments.where}
              LIMIT ${MAX_SEGMENTS_COUNTED})`.all<Row>(),
  ]).map((counts) => ({
    messages: counts.flat().reduce((sum, { messages }) => sum + messages, 0),
    isPartial: counts.flat().some(({ isPartial }) => isPartial === 1),
  }));
}

export const countMessagesInRoom = (roomId: RoomId): Query<MessageCount> =>
  countMessages(sql`room_key = ${keyOfRoom(roomId)} AND position IS NOT NULL`, {
    where: sql`room_key = ${keyOfRoom(roomId)}`,
    isWhole: sql`TRUE`,
  });

/** Counts the messages that had arrived by a time, and that retention has not yet erased. */
export const countMessagesBefore = (time: number): Query<MessageCount> =>
  countMessages(
    sql`event_key > (SELECT expired_to FROM retention) AND event_key <= ${positionAt(time)}`,
    {
      where: sql`expired_to < last_key AND max(first_key, expired_to + 1) <= ${positionAt(time)}`,
      isWhole: sql`last_key <= ${positionAt(time)}`,
    },
  );
