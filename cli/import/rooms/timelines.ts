// Writes the events table from the nodes, with its indexes and each room's forward extremities.
import { referenceTo } from "../../../src/protocol/event-signing.ts";
import type { RoomEvent } from "../../../src/protocol/events.ts";
import { sql } from "../../../src/store/database/sql.ts";
import { TIMELY_MS } from "../../../src/store/room/events.ts";
import { insertFileEvents } from "../../../src/store/room/file-events.ts";
import { BUMPS, MOST_EXTREMITIES } from "../../../src/store/room/rooms.ts";
import type { Converter, Import } from "../frame/converter.ts";
import type { Draft } from "../frame/draft.ts";
import { findNode, type Node } from "./nodes.ts";
import { listRooms, readPdu, type Room } from "./rooms.ts";

const INSERT_EVENTS = `
  INSERT INTO events (
    event_key, event_id, room_key, type, state_key, sender, contains_url, sent_at, outcome, auth_ids,
    relay, follows_gap, redacted_by, state_base, state_deltas, visibility, sender_member, replaces,
    position, backfill_offset, untimely)
  SELECT
    event_key, event_id, room_key, type, state_key, sender, contains_url, sent_at, outcome, auth_ids,
    relay, follows_gap, redacted_by, state_base, state_deltas, visibility, sender_member, replaces,
    iif(is_shown, position, NULL), iif(is_shown, backfill_offset, NULL),
    is_shown AND (backfill_offset != 0 OR abs(received_at - sent_at) > ${TIMELY_MS})
  FROM nodes LEFT JOIN states USING (room_key, event_key) ORDER BY nodes.event_key`;

const INSERT_RELATIONS = `
  INSERT INTO relations (event_key, room_key, position, backfill_offset, sender,
    parent_id, rel_type, annotation_key, edited_at)
  SELECT event_key, room_key, position, backfill_offset, sender,
    parent_id, rel_type, annotation_key, edited_at
  FROM children CROSS JOIN events USING (event_key) WHERE position IS NOT NULL`;

/** Synapse goes on calling an invite out-of-band after a join has made it part of the room's graph. */
function linkAuthEvents(draft: Draft): void {
  draft.run(`INSERT OR IGNORE INTO auth_edges (room_key, auth_key, event_key)
    SELECT e.room_key, cited.event_key, e.event_key FROM events AS e, json_each(e.auth_ids)
    CROSS JOIN events AS cited ON cited.event_id = value WHERE e.auth_ids IS NOT NULL`);
  const outOfBand = "position IS NULL AND outcome = 'out-of-band'";
  draft.run(`UPDATE events SET outcome = 'outlier' WHERE ${outOfBand} AND event_key IN (
    SELECT event_key FROM room_state UNION ALL SELECT event_key FROM state_deltas)`);
  const admitCited = `UPDATE events SET outcome = 'outlier' WHERE ${outOfBand} AND EXISTS (
    SELECT 1 FROM auth_edges AS edge CROSS JOIN events AS citing USING (event_key)
    WHERE edge.room_key = events.room_key AND auth_key = events.event_key
      AND citing.outcome != 'out-of-band')`;
  while (draft.run(admitCited) > 0);
  draft.run(
    `DELETE FROM auth_edges WHERE event_key IN (SELECT event_key FROM events WHERE ${outOfBand})`,
  );
}

async function listExtremities({ source, draft, report }: Import, room: Room): Promise<Node[]> {
  const rows = await source.all<Pick<Node, "event_id">>(
    "SELECT event_id FROM event_forward_extremities WHERE room_id = ?",
    room.id,
  );
  const nodes = rows
    .flatMap(({ event_id }) => findNode(draft, room.key, event_id) ?? [])
    .filter(({ state_group }) => state_group !== null)
    .toSorted((a, b) => (b.position ?? 0) - (a.position ?? 0));
  const reason = `a room keeps its newest ${MOST_EXTREMITIES}. Their events and state do move`;
  report.leaveOut("forward extremities", reason, room.id, nodes.splice(MOST_EXTREMITIES).length);
  if (nodes.length > 0) return nodes.toReversed();
  return draft.all(
    `SELECT * FROM nodes WHERE room_key = ? AND backfill_offset = 0 AND outcome = 'accepted'
     ORDER BY event_key DESC LIMIT 1`,
    room.key,
  );
}

function toExtremity(
  draft: Draft,
  { rules }: Room,
  { event_id: id, event_key, depth }: Node,
): object {
  if (!rules.eventIdInPdu) return { id, depth };
  const event = { id, pdu: readPdu(draft, event_key) } as RoomEvent;
  return { id, depth, reference: referenceTo(event, rules) };
}

const latestEvent = (condition: string): string => `coalesce((
  SELECT position FROM events AS e WHERE room_key = rooms.room_key AND position IS NOT NULL
    AND backfill_offset = 0 AND ${condition} ORDER BY position DESC LIMIT 1), 0)`;

export const timelines: Converter = {
  name: "Timelines",
  async convert(run) {
    const { draft } = run;
    draft.run(INSERT_EVENTS);
    draft.run(INSERT_RELATIONS);
    await draft.db.run(insertFileEvents(sql`TRUE`).changes());
    linkAuthEvents(draft);
    for (const room of listRooms(draft)) {
      const nodes = await listExtremities(run, room);
      const extremities = JSON.stringify(nodes.map((node) => toExtremity(draft, room, node)));
      draft.run("UPDATE rooms SET extremities = ? WHERE room_key = ?", extremities, room.key);
    }
    // The nodes' columns have no types, so SQLite uses their index only once `+` has taken the key's away.
    draft.run(`UPDATE rooms SET event_position = ${latestEvent("TRUE")},
      bump_position = ${latestEvent(BUMPS.text)}, position = max(position, coalesce((
        SELECT max(max(event_key, coalesce(position, 0))) FROM nodes WHERE room_key = +rooms.room_key), 0))`);
  },
};
