// Carries over whom each event notified, from which Myelin counts what is unread.
import { eventKeyOf } from "../../../src/core/timeline/synapse-tokens.ts";
import { MAIN_TIMELINE } from "../../../src/protocol/receipts.ts";
import { type Sql, sql } from "../../../src/store/database/sql.ts";
import { NOTIFICATIONS_EXAMINED } from "../../../src/store/push/notifications.ts";
import { readPosition } from "../../../src/store/push/read-positions.ts";
import { threadOf } from "../../../src/store/room/event-threads.ts";
import type { Converter, Import } from "../frame/converter.ts";
import type { Draft } from "../frame/draft.ts";
import { findRoom } from "./rooms.ts";

/** Synapse stores an empty text for its two commonest lists of actions. */
const NOTIFY = '["notify"]';
const HIGHLIGHT = '["notify",{"set_tweak":"sound","value":"default"},{"set_tweak":"highlight"}]';

/** How far back the events behind a count are looked for. Reactions and other threads lie between them. */
const eventsSearchedFor = (count: number): number => 200 + 5 * count;

interface Row {
  room_id: string;
  user_id: string;
  thread_id: string | null;
  stream_ordering: number;
}

interface Reader {
  roomKey: number;
  userKey: number;
  threadId: string;
}

function readerOf(draft: Draft, { room_id, user_id, thread_id }: Row): Reader | undefined {
  const [roomKey, userKey] = [findRoom(draft, room_id)?.key, draft.userKey(user_id)];
  if (!roomKey || !userKey) return undefined;
  return { roomKey, userKey, threadId: thread_id ?? MAIN_TIMELINE };
}

async function copyActions({ source, draft }: Import): Promise<void> {
  const rows = source.rows<Row & { actions: string; highlight: number }>(`
    SELECT room_id, user_id, thread_id, stream_ordering, actions, highlight
    FROM event_push_actions WHERE notif = 1`);
  for await (const row of rows) {
    const reader = readerOf(draft, row);
    if (!reader) continue;
    const notified = {
      room_key: reader.roomKey,
      event_key: eventKeyOf(row.stream_ordering),
      user_key: reader.userKey,
      thread_id: reader.threadId,
      actions: row.actions || (row.highlight ? HIGHLIGHT : NOTIFY),
      highlight: row.highlight,
    };
    draft.insert("notified", notified, "IGNORE");
  }
}

type Summary = Row & { notif_count: number; last_receipt_stream_ordering: number | null };

/**
 * After a day Synapse keeps only a count of the notifications that do not highlight. Myelin counts
 * events, so that many of the latest unread ones are marked, messages first.
 */
function spreadCount(draft: Draft, summary: Summary, { roomKey, userKey, threadId }: Reader): void {
  const readIn = (thread: string): Sql => readPosition(userKey, sql`${roomKey}`, sql`${thread}`);
  const read = sql`SELECT max(joined_since, ${readIn("")}, ${readIn(threadId)}) FROM memberships
    WHERE user_key = ${userKey} AND room_key = ${roomKey} AND membership = 'join'`;
  const after = draft.count(read.text, ...read.values);
  if (after === 0) return;
  const upTo = eventKeyOf(summary.stream_ordering);
  const own = sql`notified WHERE room_key = ${roomKey} AND user_key = ${userKey}
    AND event_key > ${after} AND event_key <= ${upTo} AND thread_id = ${threadId}`;
  const wanted = Math.min(summary.notif_count, NOTIFICATIONS_EXAMINED);
  const among =
    threadId === MAIN_TIMELINE
      ? sql`events INDEXED BY events_in_history WHERE room_key = ${roomKey}`
      : sql`relations WHERE room_key = ${roomKey} AND parent_id = ${threadId} AND rel_type = 'm.thread'`;
  const insert = sql`
    INSERT INTO notified SELECT ${roomKey}, ${userKey}, e.event_key, ${threadId}, ${NOTIFY}, 0
    FROM (SELECT event_key FROM ${among} AND position > ${after} AND position <= ${upTo}
          AND backfill_offset = 0 ORDER BY position DESC LIMIT ${eventsSearchedFor(wanted)})
    CROSS JOIN events AS e USING (event_key)
    WHERE sender != ${summary.user_id} AND redacted_by IS NULL AND ${threadOf(sql`e.event_key`)} = ${threadId}
      AND NOT EXISTS (SELECT 1 FROM notified
        WHERE room_key = ${roomKey} AND user_key = ${userKey} AND event_key = e.event_key)
    ORDER BY type IN ('m.room.message', 'm.room.encrypted') DESC, e.event_key DESC
    LIMIT max(0, ${wanted} - (SELECT count(*) FROM ${own}))`;
  draft.run(insert.text, ...insert.values);
}

async function copyCounts({ source, draft }: Import): Promise<void> {
  // A summary that is older than the user's latest receipt is about to be counted again.
  const summaries = source.rows<Summary>(`
    SELECT * FROM event_push_summary AS s WHERE notif_count > 0 AND NOT EXISTS (
      SELECT 1 FROM receipts_linearized AS r WHERE r.room_id = s.room_id AND r.user_id = s.user_id
        AND r.receipt_type IN ('m.read', 'm.read.private')
        AND (r.thread_id IS NULL OR r.thread_id = s.thread_id)
        AND r.event_stream_ordering > coalesce(s.last_receipt_stream_ordering, s.stream_ordering))`);
  for await (const summary of summaries) {
    const reader = readerOf(draft, summary);
    if (reader) spreadCount(draft, summary, reader);
  }
}

interface Notifying {
  room_key: number;
  position: number;
  thread_id: string;
  sender: string;
  /** JSON. */
  users: string;
}

/** Everybody who was notified is an exception, so no push rule is evaluated again. */
function insertNotification(draft: Draft, { users, sender, ...event }: Notifying): void {
  const notified = JSON.parse(users) as [userKey: number, actions: string, highlight: number][];
  const lists = [...new Set(notified.map(([, actions]) => actions))];
  const outcomes = notified.map(([userKey, actions, highlight]) => [
    userKey,
    (lists.indexOf(actions) + 1) * (highlight ? -1 : 1),
  ]);
  draft.insert("notifications", {
    ...event,
    in_thread: event.thread_id !== MAIN_TIMELINE,
    highlights_anyone: notified.some(([, , highlight]) => highlight),
    sender_key: draft.userKey(sender),
    actions: `[${lists.join()}]`,
    outcome: 0,
    exceptions: JSON.stringify(Object.fromEntries(outcomes)),
  });
}

export const notifications: Converter = {
  name: "Unread counts",
  async convert(run) {
    const { draft } = run;
    draft.run(`CREATE TABLE work.notified (room_key, user_key, event_key, thread_id, actions,
      highlight, PRIMARY KEY (room_key, user_key, event_key)) WITHOUT ROWID`);
    await copyActions(run);
    await copyCounts(run);
    // An open invite counts towards the badge however old it is.
    draft.run(
      `INSERT OR IGNORE INTO notified SELECT room_key, user_key, event_key, ?, ?, 0
       FROM memberships WHERE membership = 'invite'`,
      MAIN_TIMELINE,
      NOTIFY,
    );
    const events = draft.iterate<Notifying>(`
      SELECT room_key, event_key AS position, thread_id, sender,
        json_group_array(json_array(user_key, actions, highlight)) AS users
      FROM notified CROSS JOIN events USING (room_key, event_key)
      WHERE redacted_by IS NULL AND (backfill_offset = 0 OR outcome = 'out-of-band')
      GROUP BY event_key`);
    for (const event of events) insertNotification(draft, event);
  },
};
