// Reads of the relations table for one viewer.
import { RELATION_LIMITS } from "../platform/limits/relations.ts";
import type { EventId, RoomId } from "../protocol/identifiers.ts";
import { keyOfRoom } from "./commit.ts";
import { type EventView, viewColumns, type Viewer } from "./event-views.ts";
import { each, known, type Query, type Sql, sql } from "./sql.ts";
import type { HistoryPoint, Page } from "./timelines.ts";

/** Whose reading it is, whom they ignore, and the last stream position that it takes in. */
export interface Reader {
  viewer: Viewer;
  ignored: ReadonlySet<string>;
  upTo: number;
}

/**
 * An event's children of one type that are alike in all that decides whether the viewer may see
 * them. The view is that of the latest.
 */
export interface ChildGroup extends EventView {
  parentId: EventId;
  relType: string;
  count: number;
  sentByViewer: number;
  /** For references, their IDs as a JSON array. */
  ids: string;
}

/** `parents` is a table with the columns room_key and id. `wanted` may test `r` and `e`. */
const groupChildren = ({ viewer, upTo }: Reader, parents: Sql, wanted: Sql): Sql => sql`
  SELECT room_key, event_key, id, parentId, relType, min(recency) AS recency, count(*) AS count,
    sum(sender = ${viewer.userId}) AS sentByViewer,
    json_group_array(id) FILTER (
      WHERE relType = 'm.reference' AND recency <= ${RELATION_LIMITS.bundledReferences}) AS ids
  FROM (
    SELECT room_key, event_key, id, parentId, relType, sender, visibility, membership,
      joinedUntil > position AS joinedLater,
      row_number() OVER (PARTITION BY parentId, relType
        ORDER BY edited_at DESC, iif(relType = 'm.replace', id, NULL) DESC,
          position DESC, offset DESC) AS recency
    FROM (
      SELECT r.room_key, r.event_key, r.parent_id AS parentId, r.rel_type AS relType, r.sender,
        r.edited_at, ${viewColumns(viewer)}
      FROM ${parents} AS p
      CROSS JOIN relations AS r ON r.room_key = p.room_key AND r.parent_id = p.id
      CROSS JOIN events AS e ON e.event_key = r.event_key
      WHERE r.position <= ${upTo} AND r.sender NOT IN ignored AND ${wanted}))
  GROUP BY parentId, relType, visibility, membership, joinedLater`;

const IS_REFERENCE_OR_VALID_EDIT = sql`
  r.rel_type IN ('m.reference', 'm.replace') AND (r.rel_type = 'm.reference' OR (
    r.edited_at IS NOT NULL
    AND (e.sender, e.type) = (SELECT sender, type FROM events WHERE event_id = r.parent_id)))`;

/** The children of these events and of their threads' latest replies, the latest group first. */
export function viewChildGroups(
  reader: Reader,
  parents: readonly Pick<EventView, "roomId" | "id">[],
): Query<ChildGroup[]> {
  if (parents.length === 0) return known([]);
  return sql`
    WITH ignored AS (SELECT value FROM ${each(reader.ignored)}),
      asked AS (
        SELECT room_key, value ->> 1 AS id
        FROM ${each(parents.map(({ roomId, id }) => [roomId, id]))}
        CROSS JOIN rooms ON room_id = value ->> 0
        WHERE EXISTS (
          SELECT 1 FROM relations WHERE room_key = rooms.room_key AND parent_id = value ->> 1)),
      threads AS (${groupChildren(reader, sql`(SELECT DISTINCT * FROM asked)`, sql`r.rel_type = 'm.thread'`)}),
      shown AS (SELECT room_key, id FROM asked UNION SELECT room_key, id FROM threads),
      others AS (${groupChildren(reader, sql`shown`, IS_REFERENCE_OR_VALID_EDIT)})
    SELECT g.parentId, g.relType, g.count, g.sentByViewer, g.ids, ${viewColumns(reader.viewer)}
    FROM (SELECT * FROM threads UNION ALL SELECT * FROM others) AS g
    CROSS JOIN events AS e ON e.event_key = g.event_key ORDER BY g.recency`.all();
}

export interface Descent {
  parentId: EventId;
  /** 1 for direct children only. */
  depth: number;
  relType: string | undefined;
  eventType: string | undefined;
}

/** A page of an event's descendants. One that is passed over hides its own descendants too. */
export function viewDescendants(
  viewer: Viewer,
  roomId: RoomId,
  { parentId, depth, relType, eventType }: Descent,
  { after, upTo, direction, limit }: Omit<Page, "filter">,
): Query<EventView[]> {
  const isChildOf = (parent: Sql): Sql => sql`
    r.room_key = ${keyOfRoom(roomId)} AND r.parent_id = ${parent}
    AND ${relType === undefined ? sql`TRUE` : sql`r.rel_type = ${relType}`}
    AND ${eventType === undefined ? sql`TRUE` : sql`e.type = ${eventType}`}
    AND NOT (r.rel_type = 'm.replace' AND EXISTS (
      SELECT 1 FROM events WHERE event_id = r.parent_id AND redacted_by IS NOT NULL))`;
  // An event has one parent, so any loop that the descent could enter passes through its start.
  const parents =
    depth === 1
      ? sql`(SELECT ${parentId} AS id)`
      : sql`(
        WITH RECURSIVE tree (id, depth) AS (
          SELECT ${parentId}, 1
          UNION ALL
          SELECT e.event_id, depth + 1
          FROM tree CROSS JOIN relations AS r CROSS JOIN events AS e USING (event_key)
          WHERE depth < ${depth} AND ${isChildOf(sql`tree.id`)} AND e.event_id != ${parentId})
        SELECT id FROM tree)`;
  const order = direction === "b" ? sql`DESC` : sql`ASC`;
  return sql`
    SELECT ${viewColumns(viewer)} FROM events AS e WHERE e.event_key IN (
      SELECT r.event_key
      FROM ${parents} AS p CROSS JOIN relations AS r CROSS JOIN events AS e USING (event_key)
      WHERE ${isChildOf(sql`p.id`)}
        AND (r.position, r.backfill_offset) > (${after.position}, ${after.offset})
        AND (r.position, r.backfill_offset) <= (${upTo.position}, ${upTo.offset})
      ORDER BY r.position ${order}, r.backfill_offset ${order} LIMIT ${limit})
    ORDER BY e.position ${order}, e.backfill_offset ${order} LIMIT ${limit}`.all();
}

/** A thread's root, with the history position of its latest reply. */
export interface ThreadView extends EventView {
  latestPosition: number;
  latestOffset: number;
}

/** The threads whose latest reply is at or before a point, the most recently active first. */
export function viewThreads(
  { viewer, ignored, upTo }: Reader,
  roomId: RoomId,
  { from, limit, participated }: { from: HistoryPoint; limit: number; participated: boolean },
): Query<ThreadView[]> {
  const replies = sql`
    SELECT 1 FROM relations AS other INDEXED BY relations_by_parent
    WHERE other.room_key = r.room_key AND other.parent_id = r.parent_id
      AND other.rel_type = 'm.thread'`;
  const tookPart = sql`(
    e.sender = ${viewer.userId} OR EXISTS (${replies} AND other.sender = ${viewer.userId}))`;
  return sql`
    WITH ignored AS (SELECT value FROM ${each(ignored)})
    SELECT r.position AS latestPosition, r.backfill_offset AS latestOffset, ${viewColumns(viewer)}
    FROM relations AS r
    CROSS JOIN events AS e ON e.event_id = r.parent_id AND e.room_key = r.room_key
    WHERE r.room_key = ${keyOfRoom(roomId)} AND r.rel_type = 'm.thread'
      AND (r.position, r.backfill_offset) <= (${from.position}, ${from.offset})
      AND r.sender NOT IN ignored
      AND NOT EXISTS (${replies} AND other.sender NOT IN ignored AND other.position <= ${upTo}
        AND (other.position, other.backfill_offset) > (r.position, r.backfill_offset))
      AND e.position IS NOT NULL AND ${participated ? tookPart : sql`TRUE`}
    ORDER BY r.position DESC, r.backfill_offset DESC LIMIT ${limit}`.all();
}
