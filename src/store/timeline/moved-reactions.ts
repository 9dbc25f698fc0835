// Most reactions keep no stub when they move. Those are direct children of an event that has no parent,
// and have no children, so the index of annotations alone finds them.
import type { EventId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { type Query, sql } from "../database/sql.ts";
import type { MovedEvent } from "../segments/format.ts";
import { segmentOfKey } from "../segments/segments.ts";
import { type Viewer, viewMoved } from "./event-views.ts";
import { type Scan, scanPage } from "./history-pages.ts";
import { fillInFirst, readFolders } from "./moved-json.ts";
import type { Reading } from "./moved-ranges.ts";
import { type HistoryPoint, inOrderOf, type Page } from "./timelines.ts";

interface Listed extends HistoryPoint {
  key: number;
  unscanned: number;
  folder: string | null;
}

/** Reads the events in order, as far as their segments can be read in one go. */
async function readListed(db: Database, listed: readonly Listed[]): Promise<Reading<MovedEvent>> {
  const folders = listed.flatMap(({ folder, unscanned }) => (folder && !unscanned ? folder : []));
  const contents = await readFolders(db, folders);
  const events: MovedEvent[] = [];
  for (const row of listed) {
    if (row.unscanned) return { events, stop: row };
    if (row.folder === null) continue;
    const held = contents.get(row.folder);
    if (!Array.isArray(held)) return { events, stop: row, error: held };
    events.push(...held.filter(({ event_key }) => event_key === row.key));
  }
  return { events };
}

/** Reads a page of an event's reactions that have no stub. It examines up to `rows` annotations. */
export function viewMovedReactions(
  viewer: Viewer,
  { roomKey, parentId, rows }: { roomKey: number; parentId: EventId; rows: number },
  page: Page,
): Query<Reading> {
  const scan: Scan = {
    from: sql`relations AS place INDEXED BY relations_by_parent
      WHERE room_key = ${roomKey} AND parent_id = ${parentId} AND rel_type = 'm.annotation'`,
    columns: sql`event_key`,
    wanted: sql`NOT EXISTS (SELECT 1 FROM events WHERE event_key = t.event_key)`,
    rows,
  };
  const order = inOrderOf(page.direction);
  return sql`
    SELECT event_key AS key, position, backfill_offset AS offset, unscanned, (
      SELECT folder FROM segments
      WHERE segment_key = ${segmentOfKey(sql`found.event_key`, sql`${roomKey}`)}) AS folder
    FROM (${scanPage(scan, page)}) AS found`
    .all<Listed>()
    .andThen(async (listed, db) => {
      const moved = await readListed(db, listed.sort(order));
      const views = await db.run(viewMoved(viewer, moved.events));
      const inHistory = views.filter((view) => view.inHistory).sort(order);
      const { rows: events, next } = await fillInFirst(db, inHistory);
      return next ? { events, stop: next } : { ...moved, events };
    });
}
