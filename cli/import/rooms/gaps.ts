// Gives backfilled events their places in history, and records what is still missing around them.
import { LONGEST_FRONTIER } from "../../../src/store/timeline/gaps.ts";
import type { Converter } from "../frame/converter.ts";
import type { Draft } from "../frame/draft.ts";

/** The stretch of history just before a stream position. */
interface Stretch {
  room_key: number;
  position: number;
  ceiling: number;
  opened_at: number;
}

const isLive = (node: string): string =>
  `(${node}.backfill_offset IS 0 AND ${node}.outcome = 'accepted')`;

const IS_UNPLACED = "state_group IS NOT NULL AND position IS NULL";

/**
 * Puts the unplaced events of the table `reached` into a stretch, in Synapse's order. The IDs there
 * that have no state are its gap. Says whether the stretch has events or a gap.
 */
function fill(draft: Draft, stretch: Stretch): boolean {
  const { room_key, position } = stretch;
  const placed = draft.run(
    `UPDATE nodes SET position = ?2, backfill_offset = -nth FROM (
       SELECT id, row_number() OVER (ORDER BY depth DESC, ordering DESC) AS nth
       FROM reached CROSS JOIN nodes ON event_id = id WHERE +room_key = ?1 AND ${IS_UNPLACED})
     WHERE event_id = id`,
    room_key,
    position,
  );
  const frontier = draft.all<{ id: string }>(
    `INSERT OR IGNORE INTO missing SELECT ?1, id FROM reached WHERE NOT EXISTS (
       SELECT 1 FROM nodes WHERE event_id = id AND +room_key = ?1 AND state_group IS NOT NULL)
     LIMIT ${LONGEST_FRONTIER} RETURNING id`,
    room_key,
  );
  draft.run("UPDATE nodes SET is_reached = 1 WHERE event_id IN (SELECT id FROM reached)");
  draft.run("DELETE FROM reached");
  if (frontier.length === 0) return placed > 0;
  const ids = JSON.stringify(frontier.map(({ id }) => id));
  draft.insert("gaps", { ...stretch, filled_to: -placed, frontier: ids });
  return true;
}

/** An event that was backfilled lies before the first live event that descends from it. */
function placeAncestors(draft: Draft): void {
  draft.run(`CREATE TABLE work.anchors AS
    SELECT room_key, position, depth AS ceiling, max(received_at, sent_at) AS opened_at, parents
    FROM nodes AS child WHERE ${isLive("child")} AND EXISTS (
      SELECT 1 FROM json_each(child.parents) LEFT JOIN nodes AS parent ON parent.event_id = value
      WHERE NOT ${isLive("parent")})
    ORDER BY room_key, event_key`);
  const anchors = draft.iterate<Stretch & { parents: string }>("SELECT * FROM anchors");
  for (const { parents, ...stretch } of anchors) {
    draft.run(
      `WITH RECURSIVE back (id) AS (
         SELECT value FROM json_each(?2)
         UNION SELECT value FROM back CROSS JOIN nodes ON event_id = back.id, json_each(parents)
         WHERE +room_key = ?1 AND state_group IS NOT NULL AND NOT is_reached AND NOT ${isLive("nodes")})
       INSERT INTO reached SELECT id FROM back`,
      stretch.room_key,
      parents,
    );
    if (!fill(draft, stretch)) continue;
    draft.run(
      `UPDATE nodes SET follows_gap = 1 WHERE room_key = ?1 AND event_key = (
         SELECT event_key FROM nodes WHERE room_key = ?1 AND event_key >= ?2
           AND backfill_offset = 0 AND is_shown ORDER BY event_key LIMIT 1)`,
      stretch.room_key,
      stretch.position,
    );
  }
}

/**
 * Events that no live event leads back to, such as those fetched for a jump to a date, go by their
 * depth. They take the free position before a live event, so its gap fills in after them.
 */
function placeIslands(draft: Draft): void {
  if (!draft.count(`SELECT 1 FROM nodes WHERE ${IS_UNPLACED}`)) return;
  draft.run(`CREATE INDEX work.nodes_by_depth ON nodes (room_key, depth, position)
    WHERE backfill_offset = 0`);
  const live = `nodes INDEXED BY nodes_by_depth WHERE room_key = island.room_key AND backfill_offset = 0`;
  draft.run(`CREATE TABLE work.islands AS
    SELECT room_key, event_id, parents, depth, sent_at, coalesce(
      (SELECT position - 1 FROM ${live} AND depth > island.depth ORDER BY depth, position LIMIT 1),
      (SELECT position + 1 FROM ${live} ORDER BY depth DESC, position DESC LIMIT 1), 1) AS place
    FROM nodes AS island WHERE ${IS_UNPLACED}`);
  draft.run("CREATE INDEX work.islands_by_place ON islands (room_key, place)");
  const stretches = draft.iterate<Stretch>(`
    SELECT room_key, place AS position, max(depth) + 1 AS ceiling, max(sent_at) AS opened_at
    FROM islands GROUP BY room_key, place`);
  for (const stretch of stretches) {
    const own = "room_key = ?1 AND place = ?2";
    draft.run(
      `INSERT INTO reached SELECT event_id FROM islands WHERE ${own}
       UNION SELECT value FROM islands, json_each(parents) WHERE ${own}
         AND NOT EXISTS (SELECT 1 FROM nodes WHERE event_id = value AND state_group IS NOT NULL)`,
      stretch.room_key,
      stretch.position,
    );
    fill(draft, stretch);
  }
}

export const gaps: Converter = {
  name: "Gaps",
  async convert({ draft }) {
    draft.run("CREATE TABLE work.reached (id)");
    // An ID is in the frontier of only the first gap that lacks it.
    draft.run("CREATE TABLE work.missing (room_key, id, PRIMARY KEY (room_key, id)) WITHOUT ROWID");
    placeAncestors(draft);
    placeIslands(draft);
  },
};
