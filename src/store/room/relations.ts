import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { Pdu } from "../../protocol/events.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { Relation } from "../../protocol/relations.ts";
import type { Database } from "../database/database.ts";
import { inChunks, type Query, type Sql, sql } from "../database/sql.ts";
import { listOver, type Table } from "../database/table-scans.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";

export interface Child {
  key: Slot;
  relation: Relation;
  editedAt: number | undefined;
}

/** Runs once the events have their rows. One that is outside the timeline is passed over. */
export const insertRelations = (children: readonly Child[]): Query<unknown> =>
  inChunks(
    children.map(({ key, relation, editedAt }) => ({
      key,
      parentId: relation.parentId,
      relType: relation.relType,
      annotationKey: relation.key,
      editedAt,
    })),
    (rows) => sql`
      INSERT OR REPLACE INTO relations (event_key, room_key, position, backfill_offset, sender,
        parent_id, rel_type, annotation_key, edited_at)
      SELECT event_key, room_key, position, backfill_offset, sender,
        value ->> 'parentId', value ->> 'relType', value ->> 'annotationKey', value ->> 'editedAt'
      FROM ${rows} CROSS JOIN events ON event_key = ${slot(sql`value ->> 'key'`)}
      WHERE position IS NOT NULL`,
  );

export const deleteRelations = (keys: readonly Slot[]): Query<unknown> =>
  inChunks(
    keys,
    (rows) =>
      sql`DELETE FROM relations WHERE event_key IN (SELECT ${slot(sql`value`)} FROM ${rows})`,
  );

/**
 * Holds if an event edits a message that has been redacted, or erased by retention or a purge. The
 * edit repeats that message's text, so no client is shown it. Only the message's own sender can edit
 * it, and clients need state and redactions whatever those claim to edit.
 * https://spec.matrix.org/v1.19/client-server-api/#redactions-of-edited-events
 */
export const editsDeletedMessage = (eventKey: Sql): Sql => sql`EXISTS (
  SELECT 1 FROM relations AS link CROSS JOIN events AS edit USING (event_key)
  LEFT JOIN events AS original
    ON original.event_id = link.parent_id AND original.room_key = link.room_key
  WHERE link.event_key = ${eventKey} AND link.rel_type = 'm.replace'
    AND edit.state_key IS NULL AND edit.type != 'm.room.redaction'
    AND iif(original.event_key IS NULL,
      EXISTS (
        SELECT 1 FROM waiting_redactions WHERE room_key = link.room_key AND target_id = link.parent_id
          AND (only_from IS NULL OR only_from = substr(link.sender, instr(link.sender, ':') + 1))),
      original.sender = link.sender AND (original.redacted_by IS NOT NULL
        OR original.position IS NULL AND original.outcome = 'accepted')))`;

/** An event's children of one type. Any member of the room can make any number of them. */
export const childrenOf = (parent: { roomKey: Sql; id: Sql }, relType: string): Table => ({
  from: sql`relations INDEXED BY relations_by_parent`,
  where: sql`room_key = ${parent.roomKey} AND parent_id = ${parent.id} AND rel_type = ${relType}`,
  key: ["position", "backfill_offset"],
  rows: PAGE_LIMITS.rowsScanned,
});

/**
 * The keys of the events by which a sender has already made this annotation. A child with no row in
 * `events` is a reaction that has moved.
 */
export async function findAnnotations(
  db: Database,
  roomId: RoomId,
  { sender, type }: Pick<Pdu, "sender" | "type">,
  { parentId, key }: Relation,
): Promise<number[]> {
  const rows = await listOver<{ key: number }>(
    db,
    childrenOf({ roomKey: keyOfRoom(roomId), id: sql`${parentId}` }, "m.annotation"),
    (slice) => sql`
      SELECT event_key AS key FROM ${slice} AS r LEFT JOIN events AS e USING (event_key)
      WHERE annotation_key = ${key} AND r.sender = ${sender}
        AND coalesce(e.type, 'm.reaction') = ${type}`,
  );
  return rows.map((row) => row.key);
}
