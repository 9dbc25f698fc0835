// Pages of an event's descendants, and of a room's threads.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import {
  each,
  either,
  joined,
  known,
  named,
  type Query,
  type Sql,
  sql,
  together,
} from "../database/sql.ts";
import type { Reader } from "./child-groups.ts";
import type { Viewer } from "./event-views.ts";
import { historyOf, type PageRows, type Scan, scanPage, viewPageRows } from "./history-pages.ts";
import { merge, type Reading } from "./moved-ranges.ts";
import { viewMovedReactions } from "./moved-reactions.ts";
import { isOnPage, orderOf, type Page } from "./timelines.ts";

/** The most descendants at one depth that are sorted for a page. With more, history is scanned. */
const DESCENDANTS_SORTED = 1500;

export interface RelationQuery {
  parentId: EventId;
  /** How many levels of relations to follow: 1 for direct children only. */
  depth: number;
  relType: string | undefined;
  eventType: string | undefined;
}

/**
 * A condition on a row of `relations` and its event. An event that fails hides its descendants too.
 */
const isFollowed = ({ relType, eventType }: RelationQuery, link: Sql, event: Sql): Sql => sql`
  ${relType === undefined ? sql`TRUE` : sql`${link}.rel_type = ${relType}`}
  AND ${eventType === undefined ? sql`TRUE` : sql`${event}.type = ${eventType}`}
  AND NOT (${link}.rel_type = 'm.replace' AND EXISTS (
    SELECT 1 FROM events WHERE event_id = ${link}.parent_id AND redacted_by IS NOT NULL))`;

/** An event's descendants down to a depth, as the tables level1, level2 and so on. Each is bounded. */
function levelsOf(roomKey: number, query: RelationQuery): { tables: Sql; levels: Sql[] } {
  const { parentId, depth, relType } = query;
  const levels = Array.from({ length: depth }, (_, index) => named(`level${index + 1}`));
  // An event has one parent, so any cycle of relations that is reached passes through `parentId`.
  const tables = levels.map(
    (level, index) => sql`${level} AS MATERIALIZED (
      SELECT r.event_key, r.position, r.backfill_offset, e.event_id AS id,
        ${isFollowed(query, sql`r`, sql`e`)} AND e.event_id != ${parentId} AS followed
      FROM ${levels[index - 1] ?? sql`(SELECT ${parentId} AS id, TRUE AS followed)`} AS p
      CROSS JOIN relations AS r LEFT JOIN events AS e ON e.event_key = r.event_key
      WHERE p.followed AND r.room_key = ${roomKey} AND r.parent_id = p.id
        AND ${relType === undefined ? sql`TRUE` : sql`r.rel_type = ${relType}`}
      LIMIT ${DESCENDANTS_SORTED})`,
  );
  return { tables: joined(tables), levels };
}

/** A condition that holds if following relations upwards from the event `t` reaches `parentId`. */
function descends(roomKey: number, query: RelationQuery): Sql {
  const leadsUp = (eventKey: Sql, hop: number): Sql => {
    const [link, event] = [named(`link${hop}`), named(`event${hop}`)];
    const parentKey = sql`(SELECT event_key FROM events WHERE event_id = ${link}.parent_id)`;
    return sql`EXISTS (
      SELECT 1 FROM relations AS ${link} CROSS JOIN events AS ${event} USING (event_key)
      WHERE ${link}.event_key = ${eventKey} AND ${link}.room_key = ${roomKey}
        AND ${isFollowed(query, link, event)} AND ${event}.event_id != ${query.parentId}
        AND (${link}.parent_id = ${query.parentId}
          OR ${hop < query.depth ? leadsUp(parentKey, hop + 1) : sql`FALSE`}))`;
  };
  return leadsUp(sql`t.event_key`, 1);
}

/**
 * Direct children of one type have an index in history order. For others, the history is scanned.
 */
function descendantScan(roomKey: number, query: RelationQuery): Scan {
  const { parentId, depth, relType } = query;
  const source =
    depth === 1 && relType !== undefined
      ? {
          from: sql`relations AS place WHERE room_key = ${roomKey} AND parent_id = ${parentId} AND rel_type = ${relType}`,
          columns: sql`event_key`,
        }
      : historyOf(sql`${roomKey}`);
  return { ...source, wanted: descends(roomKey, query), rows: DESCENDANTS_SORTED };
}

/**
 * Reads a page of the descendants that have rows in D1: by sorting them all if they are few, or else
 * by a scan.
 */
function viewStoredDescendants(
  viewer: Viewer,
  roomKey: number,
  query: RelationQuery,
  page: Page,
): Query<PageRows> {
  const { tables, levels } = levelsOf(roomKey, query);
  const all = levels
    .map((level) => sql`SELECT * FROM ${level}`)
    .reduce((a, b) => sql`${a} UNION ALL ${b}`);
  const sizes = levels.map((level) => sql`(SELECT count(*) FROM ${level})`);
  const areFew = sql`(SELECT max(0, ${joined(sizes)}) < ${DESCENDANTS_SORTED})`;
  const order = orderOf(page);
  const sorted = sql`
    SELECT event_key, position, backfill_offset, 0 AS unscanned FROM (${all})
    WHERE followed AND ${isOnPage(sql`position, backfill_offset`, page)}
    ORDER BY position ${order}, backfill_offset ${order} LIMIT ${page.limit + 1}`;
  const scanned = scanPage(descendantScan(roomKey, query), page);
  const candidates = sql`WITH ${tables} ${either(areFew, sorted, scanned)}`;
  return viewPageRows(viewer, sql`${roomKey}`, candidates, page);
}

/** Reads a page of an event's descendants. */
export function viewDescendants(
  viewer: Viewer,
  roomKey: number,
  query: RelationQuery,
  page: Page,
): Query<PageRows> {
  const { parentId, relType = "m.annotation", eventType = "m.reaction" } = query;
  return together([
    viewStoredDescendants(viewer, roomKey, query, page),
    relType === "m.annotation" && eventType === "m.reaction"
      ? viewMovedReactions(viewer, { roomKey, parentId, rows: DESCENDANTS_SORTED }, page)
      : known<Reading>({ events: [] }),
  ]).map(([{ rows, stop }, reactions]) => {
    const read = merge([{ events: rows, stop }, reactions], { ...page, limit: page.limit + 1 });
    if (read.error && read.events.length === 0) throw read.error;
    return {
      rows: read.events.map((view) => ({
        ...view,
        sortPosition: view.position,
        sortOffset: view.offset,
      })),
      stop: read.stop,
    };
  });
}

/** How many of a thread's later replies are examined for one that the user does not ignore. */
const LATER_REPLIES = 8;

/**
 * Reads a page of thread roots, ordered by their latest replies. A thread can appear again on a
 * later page if ignored users sent many replies in a row.
 */
export function viewThreads(
  { viewer, ignored, upTo }: Reader,
  roomKey: number,
  page: Page,
): Query<PageRows> {
  const isNotIgnored = sql`sender NOT IN (SELECT value FROM ${each(ignored)})`;
  const scan: Scan = {
    from: sql`relations AS place INDEXED BY thread_replies
      LEFT JOIN events AS root ON root.event_id = place.parent_id AND root.room_key = place.room_key
      WHERE place.room_key = ${roomKey} AND place.rel_type = 'm.thread'`,
    columns: sql`coalesce(root.event_key, place.event_key) AS event_key, root.position AS root_position, place.parent_id, place.sender`,
    wanted: sql`${isNotIgnored} AND root_position IS NOT NULL AND NOT EXISTS (
      SELECT 1 FROM (
        SELECT sender FROM relations AS later INDEXED BY relations_by_parent
        WHERE room_key = ${roomKey} AND parent_id = t.parent_id AND rel_type = 'm.thread'
          AND (later.position, later.backfill_offset) > (t.position, t.backfill_offset)
          AND later.position <= ${upTo} LIMIT ${LATER_REPLIES})
      WHERE ${isNotIgnored})`,
    rows: PAGE_LIMITS.rowsScanned / 2,
  };
  return viewPageRows(viewer, sql`${roomKey}`, scanPage(scan, page), page);
}
